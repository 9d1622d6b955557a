"""The span of a source that the model meant, when what it wrote is not quite there."""
