"""The ways in which a search ends without a text."""


class NoValidText(Exception):
    """Every branch is a dead end, or has been ruled out."""


class OutOfBudget(Exception):
    """No exact draw was accepted in time."""
