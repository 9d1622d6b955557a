"""JSON Schema: reading it, lowering it to a grammar, and scanning its documents."""
