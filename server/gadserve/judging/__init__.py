"""Judges: models that say whether one text bears another out."""
