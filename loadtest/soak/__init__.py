"""Memory and errors under long, mixed traffic."""
