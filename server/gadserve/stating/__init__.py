"""The numbers and dates that a source prints, read by that source's own conventions."""
