"""In each of vLLM's API processes: read a request, answer it, and shape the response."""
