"""What the search asks of a rollout, and what the rollout reports."""

from enum import IntEnum

from msgspec import Struct

from gadserve.constraint.spans import Spans
from gadserve.sampler.rows import Shaping


class Context(Struct, array_like=True):
    """What the model makes of the prompt at the start of a segment."""

    position: int
    fingerprint: bytes
    novel: bool  # It is unlike those that taught the values, so they do not hold for it.


class Lesson(Struct, array_like=True):
    """What a search found out in one segment."""

    context: Context
    values: list[tuple[int, int, float]]  # At this position, this token led on to this log value.


class Settings(Struct, frozen=True):
    """The same for every rollout of a draw."""

    grammar: str
    max_tokens: int
    temperature: float = 1.0
    shaping: Shaping = Shaping()
    min_tokens: int = 0
    prefill: tuple[int, ...] = ()  # The answer's first tokens. Both counts above include them.
    guard: bool = True
    stop: tuple[str, ...] = ()
    stop_tokens: tuple[int, ...] = ()
    bad_words: tuple[tuple[int, ...], ...] = ()
    keep_stop: bool = False
    spans: dict[str, Spans] = {}
    horizon: int | None = None  # How many tokens back a loss may revise. None is all the way.
    open_cuts: bool = False  # Settle the text wherever the model decides how much to write,
    field_cuts: bool = False  # and between the fields of a document.
    ties: bool = False  # But not between a passage's id and the opening of its quote.
    beta: float = 0.0
    altered: bool = False  # The request changes the logits, or which texts are whole.
    masked: bool = False  # Score tokens as masking would: among the allowed ones alone.
    scope: str | None = None  # Whose learned values and habits to use. None is nobody's.
    drafts: bool = True
    forks: bool = True  # Report the tokens not taken. They come without vLLM's `logprobs`.
    live: bool = False  # Report steps as they come, not only at the end.


class Target(Struct, frozen=True):
    """A value of a JSON document."""

    document: int  # The byte at which the document starts.
    path: tuple[str | int, ...]


class Start(Struct, frozen=True):
    """Where a rollout leaves the tree. Masses are logarithms, relative to that node."""

    prefix: list[int] = []
    banned: list[int] = []  # The tokens that the tree knows already.
    seed: int = 0
    floor: int = 0  # How many tokens of the prefix are settled.
    test: bool = False  # Stop as soon as the draw is rejected.
    expected: float | None = None  # The mass that the tree holds for what is not banned.
    others: list[tuple[int, float]] = []  # The mass that branches off the prefix, by depth.
    redraws: int = 0  # For how many tokens the rollout may make the next draw itself.
    pristine: bool = False  # The draw's first rollout.
    novel: bool | None = False  # Learned values do not hold for this segment. None: not yet known.
    give_up: float | None = None  # Explore to the next cut, or until the mass is below this.
    until: int | None = None  # Stop at the end of the JSON value that starts at this byte.
    target: Target | None = None  # Stop once this value has closed, or can no longer come,
    unless: int | None = None  # or at once if the first token is this one.
    script: list[int] = []  # Write these tokens and stop.


class Order(Struct):
    settings: Settings
    start: Start
    lessons: list[Lesson] = []
    program: bytes = b""  # Sent only when the engine may lack it.
    slow: bool = False  # The program takes long to compile.


class Step(Struct, array_like=True):
    token: int
    score: float  # Its log probability, or at temperature 0 minus its regret.
    value: float  # What was assumed of the text that follows it.
    rest: float  # The mass, with values, of the tokens neither drawn nor banned.
    kept: float  # The mass of all allowed tokens.
    floor: int  # How many tokens are settled after this step.
    cut: bool  # Nothing after this token counts against it.
    position: int = 0  # Where values may be learned: the grammar's position, else 0.
    formal: bool = False  # The token is part of a key or of punctuation.
    prose: bool = False  # The token is free text before or between tags.
    passed: float = 0.0  # Of the mass that the grammar allows, the share that checks let stand.
    distance: int = 0  # The fewest bytes from after the token to an end.
    favourite: int = -1  # The likeliest token here, allowed or not.
    context: Context | None = None  # On the first token of a segment where values are learned.


class Fork(Struct, array_like=True):
    """The likeliest tokens that a rejected rollout did not take at one step."""

    depth: int
    steps: list[tuple[Step, bool]]  # Each with whether it makes the text whole.
    rest: float  # The step's `rest` without them.


class End(IntEnum):
    STOP = 0  # The text is whole.
    CLOSED = 1  # The guard closed it.
    LENGTH = 2  # It ran out of tokens.
    STUCK = 3  # No token could follow.
    REFUSED = 4  # The tracker refuses the last token.
    PAUSED = 5  # The text could go on, but the draw is rejected.
    MISSING = 6  # The engine lacks the grammar.
    FAILED = 7
    NOVEL = 8  # A segment was begun with values that do not hold for it. Its draw is void.


class Verdict(IntEnum):
    ACCEPTED = 0
    REJECTED = 1
    LEFT = 2  # Rejected, and the next draw is known to go elsewhere.


class Ending(Struct, array_like=True):
    kind: End
    closing: list[int] = []  # With CLOSED, these stand in for the last step's token.
    keep: int | None = None  # A stop string cuts the text to this many bytes.
    complete: bool = True  # With LENGTH: the text fits the grammar as it stands.
    verdict: Verdict = Verdict.ACCEPTED
    forks: list[Fork] = []
    context: Context | None = None  # With NOVEL.
    mask_seconds: float = 0.0
    recomputed: int = 0  # The tokens of prompt and prefix that the cache lacked at a fork.


class Report(Struct, array_like=True):
    steps: list[Step]
    ending: Ending | None = None
