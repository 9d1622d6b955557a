"""Citations and totals, judged apart from the server."""
