"""Find the values that a mask bent: what the model meant, and what to do about the difference."""
