"""The prefix tree and the draws from it. No vLLM and no HTTP: it drives `Rollouts`."""
