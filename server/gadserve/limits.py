"""The stated limits. docs/limits.md explains each."""

CONSTRAINT_BYTES = 2_000_000
SCHEMA_DEPTH = 100  # Of the JSON document: a level of properties takes two.
ENUM_VALUES = 20_000
MINIMUM_COUNT = 10_000  # The largest minItems, minLength or minProperties.
COMPILE_CPU_SECONDS = 15
YIELD_CPU_SECONDS = 0.04  # A compile that takes longer gives way to the model.
COMPILE_SECONDS = 90  # By the clock: a slow compile gives way to a busy engine.
COMPILE_MEMORY_BYTES = 2 << 30
QUICK_COMPILES = 8  # At once.
SLOW_COMPILES = 16
COMPILES_WAITING = 1_024
COMPILED_BYTES = 128 << 20
CACHE_BYTES = 256 << 20
INDEX_BYTES = 128 << 20  # The indexes of sources, in each API process and in each engine.
CONTEXT_BYTES = 8_000_000
BUDGET = 65_536
RETRIES = 10
VOTES = 64
DRAWS = 1_024  # n times votes.
SCRATCHPAD = 32_768
CHECK_TEXTS = 1_000
CHECK_TEXT_BYTES = 2_000_000
DOCUMENT_DEPTH = 128
WHITESPACE = 40  # Characters in one run between JSON tokens.
DIGITS = 24  # On each side of the decimal point.
METRIC_LABELS = 100
