"""Spread an engine's rollouts over hosts, so that their Python runs beside the engine's own."""
