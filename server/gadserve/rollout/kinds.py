"""What a rollout is for. Masses are logarithms, relative to the end of its prefix."""

from msgspec import Struct


class Draw(Struct, frozen=True, tag=True):
    """Go on with a draw of the answer, until it is whole or rejected."""

    settled: int = 0  # How many tokens of the prefix no rejection can take back.
    may_reject: bool = False  # Without it, the budget is spent and the draw stands as it falls.
    expected: float | None = None  # The mass that the tree holds for what is not banned.
    others: list[tuple[int, float]] = []  # The mass that branches off the prefix, by depth.
    redraws: int = 0  # For how many tokens the rollout may make the next draw itself.
    first: bool = False  # No rollout came before it.


class Scout(Struct, frozen=True, tag=True):
    """Grow the tree as far as the next cut. It is no draw."""

    least_mass: float  # Give up below this.
    value_start: int | None = None  # Stop at the end of the JSON value that starts at this byte.


class Target(Struct, frozen=True):
    """A value of a JSON document."""

    document: int  # The byte at which the document starts.
    path: tuple[str | int, ...]


class Probe(Struct, frozen=True, tag=True):
    """Find what the model meant, outside the tree."""

    target: Target | None = None  # Stop once this value has closed, or can no longer come,
    unless: int | None = None  # or at once if the first token is this one.


class Score(Struct, frozen=True, tag=True):
    """Write these tokens, for their log probabilities."""

    tokens: list[int]


Kind = Draw | Scout | Probe | Score


class Start(Struct, frozen=True):
    """Where one rollout begins, and why."""

    kind: Kind
    prefix: list[int] = []
    banned: list[int] = []  # The first tokens that the tree knows already.
    seed: int = 0
    novel: bool | None = False  # Learned values do not hold for this segment. None: not yet known.
