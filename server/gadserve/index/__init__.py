"""A source's substring index: which strings stand in it, for the mask and the checker alike."""
