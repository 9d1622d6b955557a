"""Keep a passage's id pending until the opening of the quote that follows it.

A model may name one passage and go on to copy from another. If the id were settled first, the mask
would force some unrelated quote on it. So the id stays open until the quote stands in its passage
alone, and is weighed by the share of quotes from any passage that come from that one.
"""

from collections.abc import Mapping
from typing import Self

from gadserve import tuning
from gadserve.constraint.expr import Slot
from gadserve.constraint.mask import Mask
from gadserve.constraint.reader import Cursor, StringRules
from gadserve.constraint.spans import Spans
from gadserve.constraint.vocabulary import Vocabulary
from gadserve.index.matching import SpanMatcher


class Citations:
    def __init__(self, ids: set[str], rules: StringRules, any_passage: StringRules) -> None:
        self._ids, self._rules, self.any_passage = ids, rules, any_passage

    @classmethod
    def of(
        cls,
        slots: list[Slot],
        spans: Mapping[str, Spans],
        matchers: Mapping[str, SpanMatcher],
        rules: StringRules,
    ) -> Self | None:
        """Return None if no id chooses among passages."""
        named = (each for each in spans.values() if matchers[each.index].has_several_passages)
        if not (ids := {each.by for each in named if each.by}):
            return None
        unnamed = {site: Spans(each.index) for site, each in spans.items()}
        return cls(ids, rules, StringRules(slots, unnamed, matchers))

    def id_pending(self, cursor: Cursor) -> bool:
        """Whether the text is past an id, and its quote could still be from another passage."""
        if not (cursor.in_key or self._undecided(cursor)):
            return False
        try:
            return next(reversed(self._rules.siblings(cursor)), None) in self._ids
        except ValueError:  # What stands around a tag's documents is no JSON.
            return False

    def chooses_no_id(self, cursor: Cursor, mask: Mask, vocabulary: Vocabulary) -> bool:
        """Whether an id comes next, and the mask's tokens write only what all ids begin with."""
        inside = _within_string(cursor)
        readers = self._rules.steering(inside) if inside and mask.few else []
        if not inside or len(readers) != 1 or readers[0].matcher.quotes:
            return False
        reading = readers[0].find(inside.text[inside.opened :], None)
        ahead = readers[0].matcher.ahead(reading.matches, tuning.LONGEST_QUOTE_OPENING)
        texts = [vocabulary.tokens[token] for token in mask.tokens(vocabulary)]
        if inside is not cursor:
            texts = [text.lstrip().removeprefix(b'"') for text in texts]
        return all(map(ahead.all_begin_with, texts))

    def _undecided(self, cursor: Cursor) -> bool:
        inside = _within_string(cursor)
        if not inside or len(inside.text) - inside.opened > tuning.LONGEST_QUOTE_OPENING:
            return False
        opening = inside.text[inside.opened :]
        return any(
            reader.find(opening, None).places > reader.find(opening, named).places
            for reader in self._rules.steering(inside)
            if (named := self._rules.passage(inside, reader))
        )


def _within_string(cursor: Cursor) -> Cursor | None:
    """Return the cursor, moved past the opening mark if its string has yet to begin."""
    return cursor if cursor.opened >= 0 else cursor.advance(b'"')
