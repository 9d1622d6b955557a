"""When a text stands in a source: for the mask, the checker and snapping alike."""
