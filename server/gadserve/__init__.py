"""Grammar-aligned, checked structured output on vLLM."""
