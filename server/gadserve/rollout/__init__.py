"""One pass of the model under the grammar, as the engine runs it. No vLLM here."""
