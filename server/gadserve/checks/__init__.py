"""The checks that no grammar can make, one to a file, and the gate that applies them."""
