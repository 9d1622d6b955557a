"""The commands that need no model of their own."""
