"""All that touches vLLM, by process: `api`, `scheduler` and `worker`."""
