"""The special tokens that a grammar names, such as those around a tool call."""

import re
from collections.abc import Iterable

from gadserve.constraint.vocabulary import Vocabulary


class Markup:
    """Ordinary tokens can spell the same text, but a parser that reads ids would not see it."""

    def __init__(self, vocabulary: Vocabulary, tokens: Iterable[int]) -> None:
        self._vocabulary = vocabulary
        self._ids = {vocabulary.tokens[token]: token for token in tokens}
        longest_first = sorted(self._ids, key=len, reverse=True)
        self._pattern = re.compile(b"(%b)" % (b"|".join(map(re.escape, longest_first)) or b"(?!)"))

    def spell(self, data: bytes) -> list[int] | None:
        """Return the fewest tokens that write `data`, with each mark as its own token."""
        tokens = []
        for piece in self._pattern.split(data):
            spelt = [self._ids[piece]] if piece in self._ids else self._vocabulary.spell(piece)
            if spelt is None:
                return None
            tokens += spelt
        return tokens

    def encode(self, data: bytes) -> list[int]:
        """Return tokens for a text that the server wrote. Without byte tokens there may be none."""
        return self.spell(data) or []

    def is_misspelt(self, tokens: list[int]) -> bool:
        """Whether ordinary tokens spell one of the marks."""
        if not self._ids:
            return False
        marks = set(self._ids.values())
        in_text = self._pattern.findall(self._vocabulary.text(tokens))
        return len(in_text) > sum(token in marks for token in tokens)
