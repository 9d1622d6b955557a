"""From a constraint to an XGrammar grammar, a tracker, and what is left for the checker."""
