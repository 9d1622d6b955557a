"""What the search asks of a rollout, and what the rollout reports."""

from enum import IntEnum

from msgspec import Struct

from gadserve.constraint.spec import Loading
from gadserve.rollout.kinds import Start
from gadserve.rollout.settings import Settings

Supplies = dict[str, list[bytes]]  # By key: a grammar's program, or the parts of an index.


class Context(Struct, array_like=True, gc=False):
    """What the model makes of the prompt at the start of a segment."""

    position: int
    fingerprint: bytes
    novel: bool  # It is unlike those that taught the values, so they do not hold for it.


class Lesson(Struct, array_like=True):
    """What a search found out in one segment."""

    context: Context
    values: list[tuple[int, int, float]]  # At this position, this token led on to this log value.


class RolloutRequest(Struct):
    """What the API process sends to the scheduler."""

    settings: Settings
    start: Start
    lessons: list[Lesson] = []
    loading: Loading = Loading.AHEAD


class Step(Struct, array_like=True, gc=False):
    token: int
    score: float  # Its log probability, or at temperature 0 minus its regret.
    value: float  # What was assumed of the text that follows it.
    rest: float  # The mass, with values, of the tokens neither drawn nor banned.
    kept: float  # The mass of all allowed tokens.
    settled: int  # How many tokens are settled after this step.
    cut: bool  # Nothing after this token counts against it.
    position: int = 0  # Where values may be learned: the grammar's position, else 0.
    structural: bool = False  # The token is part of a key or of punctuation.
    prose: bool = False  # The token is free text before or between tags.
    passed: float = 0.0  # Of the mass that the grammar allows, the share that checks let stand.
    distance: int = 0  # The fewest bytes from after the token to an end.
    favourite: int = -1  # The likeliest token here, allowed or not.
    context: Context | None = None  # On the first token of a segment where values are learned.
    share: float = 0.0  # Its log probability among the allowed tokens.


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
    REFUSED = 4  # The grammar refuses the last token, which its mask let through.
    PAUSED = 5  # The text could go on, but the draw is rejected.
    MISSING = 6  # The engine lacks the grammar or an index.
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
