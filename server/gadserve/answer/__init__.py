"""From a constrained request to a checked answer. No vLLM and no HTTP."""
