"""A source that one request quotes from."""

from collections.abc import Mapping
from functools import cached_property

from gadserve.index.places import Indexed
from gadserve.quoting.excerpts import excerpts
from gadserve.quoting.passages import Passages
from gadserve.quoting.sentences import Excerpt, Sentences
from gadserve.quoting.snapping import Snap, Snapper, bare, best_snap
from gadserve.text.folding import fold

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
        return snap and snap._replace(source=self.id_of(str(snap.source)))

    def id_of(self, name: str) -> str | int:
        """A passage of a list has its index for an id."""
        return int(name) if isinstance(self.ids[0], int) else name

    def sentences_of(self, quote: str, named: str | None, indexed: Indexed) -> list[Excerpt]:
        """Return each sentence that a quote touches if they are several, and then all as one."""
        if named is not None and named not in self.texts:
            return []
        for number, start, end in indexed.find(quote, named, 1):
            name = str(self.ids[number])
            span = self.texts[name][start:end]
            sentences = Sentences(self._snapper(bare(span), name, indexed).source)
            if not (touched := sentences.around(span, name)):
                return [Excerpt(name, span)]
            singles = map(sentences.excerpt, touched if len(touched) > 1 else ())
            return [*singles, sentences.excerpt(touched[0], touched[-1])]
        return []

    def sentences_about(
        self, claim: str, count: int, indexed: Indexed
    ) -> tuple[list[Excerpt], list[Excerpt]]:
        """Return those that share most words with a claim, and each with the one before it."""
        sentences = Sentences(self._snapper(fold(claim), None, indexed).source)
        likely = sentences.likely(fold(claim), count)
        pairs = [(before, each) for each in likely if (before := sentences.before(each))]
        return [*map(sentences.excerpt, likely)], [sentences.excerpt(*pair) for pair in pairs]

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
