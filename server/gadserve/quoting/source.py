"""A source that one request quotes from."""

from collections.abc import Mapping
from functools import cached_property

from gadserve.index.places import Indexed
from gadserve.quoting.excerpts import excerpts
from gadserve.quoting.passages import Passages
from gadserve.quoting.snapping import Snap, Snapper, bare, best_snap

_SHORT_SOURCE = 20_000  # Characters.


class Quoted:
    """`texts` has the passages by their ids as strings, which is how the model names them."""

    def __init__(self, given: Mapping[str | int, str]) -> None:
        self.ids = list(given)
        self.texts = dict(zip(map(str, given), given.values(), strict=True))
        self.is_short = sum(map(len, given.values())) <= _SHORT_SOURCE
        self.indexed: dict[bool, Indexed] = {}  # By whether it folds typography.

    def nearest(self, meant: str, named: str | None, indexed: Indexed) -> Snap | None:
        """Return the span that the model meant by a text, from any passage. It may take a while.

        The passage `named` wins where several are about as good.
        """
        named = named if named in self.texts else None
        snap = literal = self._literal(meant, named, indexed)
        if not (literal and named in (None, literal.source)):
            loose = self._snapper(bare(meant), named, indexed).candidates(bare(meant), named)
            snap = best_snap(literal, loose, named)
        is_listed = snap and isinstance(self.ids[0], int)
        return snap._replace(source=int(snap.source)) if snap and is_listed else snap

    def _literal(self, meant: str, named: str | None, indexed: Indexed) -> Snap | None:
        for text in (meant, bare(meant)):
            says_something = any(map(str.isalnum, text))
            for passage in dict.fromkeys([named, None]) if says_something else ():
                for number, start, end in indexed.find(text, passage, 1):
                    name = str(self.ids[number])
                    return Snap(name, self.texts[name][start:end], faithful=True)
        return None

    def _snapper(self, meant: str, named: str | None, indexed: Indexed) -> Snapper:
        if self.is_short:
            return self._whole_snapper
        return Snapper(Passages(excerpts(meant, named, self.texts, indexed)))

    @cached_property
    def _whole_snapper(self) -> Snapper:
        return Snapper(Passages(self.texts))
