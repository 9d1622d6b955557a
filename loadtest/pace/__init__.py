"""Throughput at a GPU's pace: vLLM's real engine core over a simulated device."""
