"""In each of vLLM's workers: the sampler, in either model runner."""
