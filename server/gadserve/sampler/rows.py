"""What the sampler is told of each draw, and what it tells back."""

from typing import NamedTuple


class Shaping(NamedTuple):
    """The request's own sampling settings. They define the model that we condition."""

    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition: float = 1.0
    presence: float = 0.0
    frequency: float = 0.0

    @property
    def truncates(self) -> bool:
        return self.top_k > 0 or self.top_p < 1 or self.min_p > 0

    @property
    def penalises(self) -> bool:
        return self.repetition != 1 or self.presence != 0 or self.frequency != 0


class Upload(NamedTuple):
    """A mask for its place in the pool, in either form."""

    place: int
    bits: bytes = b""  # One a token, as XGrammar packs them.
    tokens: bytes = b""  # int32: the allowed tokens, in order.


class Row(NamedTuple):
    """One draw: a token in proportion to `p * exp(value)` among those that the mask allows."""

    mask: int  # Its place in the pool.
    temperature: float  # At 0 the best token is taken.
    uniform: float
    default: float = 0.0  # The value of every token that is not listed.
    tokens: bytes = b""  # int32
    values: bytes = b""  # float32. Minus infinity bans a token.
    shaping: Shaping | None = None
    seen: bytes = b""  # int32: the distinct tokens of the answer, for penalties.
    counts: bytes = b""  # int32: how often it holds each of them.
    peek: bytes = b""  # int32: tokens whose logits are wanted back.
    prompt: int = -1  # For `repetition`: the place in the pool of the prompt's tokens, as a mask.


class Drawn(NamedTuple):
    """Logarithms throughout. At temperature 0, probabilities are those of temperature 1."""

    token: float
    logp: float  # Of the token.
    best: float  # Of the favourite.
    kept: float  # The mass of the allowed tokens.
    rest: float  # Their mass with values, less the token drawn. At temperature 0: the runner-up.
    favourite: float  # The best token of the whole vocabulary.
    peeked: bytes = b""  # float32: the logits of the row's `peek`.


WIDTH = 6  # The numbers of `Drawn`.
