"""What the SQL dialects share."""
