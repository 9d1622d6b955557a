"""Our request fields, errors and response objects, on vLLM's own FastAPI app."""
