"""A rollout's place in the grammar: the masks there, and at the places that a draft leads to."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gadserve import tuning
from gadserve.constraint.expr import Flag
from gadserve.constraint.masks import Mask, Masker, Matcher
from gadserve.constraint.reader import Cursor, StringRules
from gadserve.index.matching import SpanMatcher
from gadserve.rollout.citations import Citations
from gadserve.rollout.settings import Settings

_OPEN = int(Flag.OPEN)


class Place(NamedTuple):
    cursor: Cursor | None  # None where the grammar has no tracker.
    mask: Mask
    unchecked: Mask | None  # The grammar's own mask, where a check has narrowed it.
    free: bool  # The model decides here how much to write.
    position: int  # 0 where the mask depends on the request, so that nothing can be learned.
    structural: bool = False  # Within a key or punctuation, and those are not searched.
    id_pending: bool = False  # A passage's id is not settled yet.
    any_passage: Mask | None = None  # Past the quote's key: the mask if no passage were named.


class Walk:
    def __init__(
        self,
        masker: Masker,
        matchers: Mapping[str, SpanMatcher],
        settings: Settings,
        prefix: list[int],
    ) -> None:
        self.masker, self.vocabulary, self._settings = masker, masker.vocabulary, settings
        self._segmentation = segmentation = settings.segmentation
        self.rules = StringRules(masker.slots, settings.spans, matchers)
        self._unchecked_rules = StringRules(masker.slots)
        # Only a search that settles each field by itself would part an id from its quote.
        parts_ids = segmentation.by_field and segmentation.horizon != 0
        cited = settings.spans if parts_ids else {}
        self._citations = Citations(masker.slots, cited, matchers, self.rules)
        self._matcher = Matcher(masker.compiled)
        self.tokens, self.text = list(prefix), self.vocabulary.text(prefix)
        start = masker.start()
        self.cursor = start and start.advance(self.text)
        self._extra_stops = [t for t in settings.stopping.tokens if 0 <= t < self.vocabulary.size]

    def take(self, token: int, cursor: Cursor | None) -> None:
        self.tokens.append(token)
        self.cursor = cursor
        self.text = cursor.text if cursor else self.text + self.vocabulary.tokens[token]

    def place(self, cursor: Cursor | None, guessed: list[int]) -> Place:
        """Return the place after the tokens taken and then the guessed ones."""
        base = self.masker.mask(cursor and cursor.state, self._matcher, self.tokens, guessed)
        is_wide = base.size > tuning.FREE_TEXT_SHARE * self.vocabulary.size
        if cursor is None:
            position = 0 if is_wide else hash(base.bits)
            return Place(None, self._with_sampling(base, guessed), None, is_wide, position)
        mask, unchecked = self._with_string_rules(base, cursor)
        mask = self._with_sampling(mask, guessed)
        free = self.is_free(cursor) or (is_wide and not cursor.state.slots)
        structural = self._is_structural(cursor)
        if self._citations.id_pending(cursor):
            rules = self._citations.any_passage
            wider = None if cursor.in_key else self.masker.ruled(base, cursor, rules)
            return Place(cursor, mask, unchecked, free, 0, structural, True, wider)
        position = 0 if free or self.rules.steering(cursor) else cursor.state.id
        return Place(cursor, mask, unchecked, free, position, structural)

    def place_of_one(self, cursor: Cursor | None, token: int) -> Place:
        """Return a place that allows this token alone, whatever the grammar says."""
        only = self.masker.of(np.arange(self.vocabulary.size) == token)
        return Place(cursor, only, None, True, 0, self._is_structural(cursor))

    def is_free(self, cursor: Cursor) -> bool:
        if steering := self.rules.steering(cursor):
            return any(reader.matcher.quotes for reader in steering)
        in_free_string = any(self.masker.slots[slot].free for slot in cursor.state.slots)
        return in_free_string or bool(cursor.state.flags & _OPEN)

    def is_searched(self, place: Place) -> bool:
        """Whether a search may come back here for another token."""
        always_cuts = self._segmentation.cuts(place.free, None, self.is_free)
        return not (always_cuts or place.structural or place.id_pending)

    def cuts(self, place: Place, after: Cursor | None) -> bool:
        """Whether the token that leads from `place` to `after` settles the text."""
        if after and self._citations.id_pending(after):
            chose_a_length = (place.free and not place.id_pending) or after.crossed & _OPEN
            if not chose_a_length:
                return False
        return place.id_pending or self._segmentation.cuts(place.free, after, self.is_free)

    def finished(self, cursor: Cursor) -> bool:
        """Where fields are settled one by one, a closed document has no need of the end token."""
        closed = cursor.in_key and not cursor.state.distance and not cursor.state.next_bytes()
        return self._segmentation.by_field and closed

    def ends(self, token: int, place: Place) -> bool:
        return token in self.vocabulary.stops or (token in self._extra_stops and self.whole(place))

    def whole(self, place: Place) -> bool:
        return any(place.mask.allows(token) for token in self.vocabulary.stops)

    def _is_structural(self, cursor: Cursor | None) -> bool:
        return bool(self._segmentation.by_field and cursor and cursor.in_key)

    def _with_string_rules(self, base: Mask, cursor: Cursor) -> tuple[Mask, Mask | None]:
        """Return the mask, and the one without the request's checks if that is another."""
        if not self.masker.slots:
            return base, None
        mask = self.masker.ruled(base, cursor, self.rules)
        if mask is base or not self._settings.spans:
            return mask, None
        unchecked = self.masker.ruled(base, cursor, self._unchecked_rules)
        return mask, unchecked if unchecked != mask else None

    def _with_sampling(self, mask: Mask, guessed: list[int]) -> Mask:
        mask = self._with_stops(mask, len(self.tokens) + len(guessed))
        if self._settings.sampling.bad_words:
            mask = self._without_bad_words(mask, tuple(self.tokens + guessed))
        return mask

    def _without_bad_words(self, mask: Mask, tokens: tuple[int, ...]) -> Mask:
        """vLLM would miss a word that began before this rollout did."""
        allowed = self.vocabulary.unpack(mask.bits)
        for word in self._settings.sampling.bad_words:
            allowed[word[-1]] &= tokens[len(tokens) - len(word) + 1 :] != word[:-1]
        return self.masker.of(allowed)

    def _with_stops(self, mask: Mask, count: int) -> Mask:
        """Hold the end back until `min_tokens`, if the text can go on. Add the request's own."""
        early = count < self._settings.stopping.min_tokens
        if not (early or self._extra_stops) or not any(map(mask.allows, self.vocabulary.stops)):
            return mask
        allowed = self.vocabulary.unpack(mask.bits)
        allowed[[*self.vocabulary.stops] if early else self._extra_stops] = not early
        return self.masker.of(allowed) if allowed.any() else mask
