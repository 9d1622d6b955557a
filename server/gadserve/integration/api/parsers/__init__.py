"""vLLM's reasoning and tool parsers, made to hand the client exactly what was checked."""
