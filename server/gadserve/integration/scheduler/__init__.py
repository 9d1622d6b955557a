"""In vLLM's engine process: the host side of every rollout."""
