"""From a route's request to what we need of it, before vLLM renders the prompt."""
