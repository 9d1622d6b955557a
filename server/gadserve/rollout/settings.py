"""What is the same for every rollout of a draw, by concern."""

from msgspec import Struct

from gadserve.constraint.spans import Spans
from gadserve.sampler.rows import Shaping
from gadserve.segmentation import AnySegmentation, exact


class Sampling(Struct, frozen=True):
    """What defines the model's distribution."""

    temperature: float = 1.0
    shaping: Shaping = Shaping()
    bad_words: tuple[tuple[int, ...], ...] = ()
    altered: bool = False  # The request changes the logits, or which texts are whole.
    masked: bool = False  # Score tokens as masking would: among the allowed ones alone.

    @property
    def greedy(self) -> bool:
        return not self.temperature


class Stopping(Struct, frozen=True):
    """Where a text ends, apart from its grammar and `max_tokens`."""

    min_tokens: int = 0
    guard: bool = True  # Close the text in time, where it would run past `max_tokens`.
    strings: tuple[str, ...] = ()
    tokens: tuple[int, ...] = ()
    keep_string: bool = False


class Learning(Struct, frozen=True):
    scope: str | None = None  # Whose learned values and habits to use. None is nobody's.
    beta: float = 0.0  # The weight of learned values.


class Settings(Struct, frozen=True):
    grammar: str  # Its key.
    max_tokens: int
    sampling: Sampling = Sampling()
    stopping: Stopping = Stopping()
    segmentation: AnySegmentation = exact.Policy()
    learning: Learning = Learning()
    prefill: tuple[int, ...] = ()  # The answer's first tokens. Counts of tokens include them.
    spans: dict[str, Spans] = {}  # What the request's context allows, by the site of its check.
    drafts: bool = True
    forks: bool = True  # Report the tokens not taken. They come without vLLM's `logprobs`.
    live: bool = False  # Report steps as they come, not only at the end.
