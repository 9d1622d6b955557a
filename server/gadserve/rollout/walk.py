"""A rollout's place in the grammar: the masks there, and at the places that a draft leads to."""

from typing import NamedTuple

from gadserve.constraint.expr import Flag
from gadserve.constraint.masks import Mask, Masker, Matcher
from gadserve.constraint.reader import Cursor, StringRules
from gadserve.rollout.messages import Settings
from gadserve.rollout.ties import Ties

_OPEN, _SEAM = int(Flag.OPEN), int(Flag.KEY | Flag.VALUE)
_WIDE = 0.8  # A mask that allows this share of the vocabulary is free text.


class Place(NamedTuple):
    cursor: Cursor | None  # None where the grammar has no tracker.
    mask: Mask
    unchecked: Mask | None  # The grammar's own mask, where a check has narrowed it.
    open: bool  # The model decides here how much to write.
    position: int  # 0 where the mask depends on the request, so that nothing can be learned.
    tied: bool = False  # A passage's id is not settled yet.
    any_passage: Mask | None = None  # Past the quote's key: the mask if no passage were named.


class Walk:
    def __init__(self, masker: Masker, settings: Settings, prefix: list[int]) -> None:
        self.masker, self.vocabulary, self._settings = masker, masker.vocabulary, settings
        self.rules = StringRules(masker.slots, settings.spans)
        self._unchecked_rules = StringRules(masker.slots, {})
        self._ties = Ties(masker.slots, settings.spans if settings.ties else {}, self.rules)
        self._matcher = Matcher(masker.compiled)
        self.tokens, self.text = list(prefix), self.vocabulary.text(prefix)
        start = masker.start()
        self.cursor = start and start.advance(self.text)
        self._extra_stops = [t for t in settings.stop_tokens if 0 <= t < self.vocabulary.size]

    def take(self, token: int, cursor: Cursor | None) -> None:
        self.tokens.append(token)
        self.cursor = cursor
        self.text = cursor.text if cursor else self.text + self.vocabulary.tokens[token]

    def place(self, cursor: Cursor | None, guessed: list[int]) -> Place:
        """Return the place after the tokens taken and then the guessed ones."""
        state = cursor.state if cursor else None
        mask = base = self.masker.mask(state, self._matcher, self.tokens, guessed)
        position, unchecked = state.id if state else hash(mask.bits), None
        is_open = base.size > _WIDE * self.vocabulary.size
        if cursor and self.masker.slots:
            mask = self.masker.ruled(base, cursor, self.rules)
            if mask is not base and self._settings.spans:
                plain = self.masker.ruled(base, cursor, self._unchecked_rules)
                unchecked = plain if plain != mask else None
        if cursor:
            is_open = self.is_open(cursor) or (is_open and not cursor.state.slots)
            position = 0 if self.rules.steering(cursor) else position
        mask = self._with_stops(mask, len(self.tokens) + len(guessed))
        if self._settings.bad_words:
            mask = self._without_bad_words(mask, tuple(self.tokens + guessed))
        if cursor and self._ties.hold(cursor):
            rules = self._ties.any_passage
            wider = None if cursor.in_key else self.masker.ruled(base, cursor, rules)
            return Place(cursor, mask, unchecked, is_open, 0, tied=True, any_passage=wider)
        return Place(cursor, mask, unchecked, is_open, 0 if is_open else position)

    def is_open(self, cursor: Cursor) -> bool:
        if steering := self.rules.steering(cursor):
            return any(index.spans.quote for index in steering)
        free = any(self.masker.slots[slot].free for slot in cursor.state.slots)
        return free or bool(cursor.state.flags & Flag.OPEN)

    def cuts(self, place: Place, after: Cursor | None) -> bool:
        """Whether the token that leads from `place` to `after` settles the text."""
        settings = self._settings
        free = place.open and not place.tied
        if after and not (free or after.crossed & _OPEN) and self._ties.hold(after):
            return False
        if place.tied or settings.horizon == 0 or (settings.open_cuts and place.open):
            return True
        if not after or not settings.open_cuts:
            return False
        seam = settings.field_cuts and after.crossed & _SEAM
        return bool(seam or after.crossed & _OPEN or self.is_open(after))

    def finished(self, cursor: Cursor) -> bool:
        """Where fields are settled one by one, a closed document has no need of the end token."""
        closed = cursor.in_key and not cursor.state.distance and not cursor.state.next_bytes()
        return self._settings.field_cuts and closed

    def ends(self, token: int, place: Place) -> bool:
        return token in self.vocabulary.stops or (token in self._extra_stops and self.whole(place))

    def whole(self, place: Place) -> bool:
        return any(place.mask.allows(token) for token in self.vocabulary.stops)

    def _without_bad_words(self, mask: Mask, tokens: tuple[int, ...]) -> Mask:
        """vLLM would miss a word that began before this rollout did."""
        allowed = self.vocabulary.unpack(mask.bits)
        for word in self._settings.bad_words:
            allowed[word[-1]] &= tokens[len(tokens) - len(word) + 1 :] != word[:-1]
        return self.masker.of(allowed)

    def _with_stops(self, mask: Mask, count: int) -> Mask:
        """Hold the end back until `min_tokens`, if the text can go on. Add the request's own."""
        early = count < self._settings.min_tokens
        if not (early or self._extra_stops) or not any(map(mask.allows, self.vocabulary.stops)):
            return mask
        allowed = self.vocabulary.unpack(mask.bits)
        allowed[[*self.vocabulary.stops] if early else self._extra_stops] = not early
        return self.masker.of(allowed) if allowed.any() else mask
