"""What the model meant, and whether the value returned stands for it."""
