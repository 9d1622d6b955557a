"""Our side of vLLM: the scheduler, the adapters to its two model runners, and its client."""
