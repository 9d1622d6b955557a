"""In the place of vLLM's `generate`: send rollouts, and return its kind of outputs."""
