"""Characters, typography and SQL lexemes. Nothing here knows of schemas or models."""
