"""`gad batch`: run a file of requests, and go on where the last run stopped."""
