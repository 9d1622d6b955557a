"""Benchmarks: run each as `python -m loadtest.NAME`. `harness` and `tasks` only serve them."""
