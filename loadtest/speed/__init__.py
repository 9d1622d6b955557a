"""Throughput and latency beside stock vLLM."""
