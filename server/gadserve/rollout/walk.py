"""A rollout's place in the grammar: the masks there, and at the places that a draft leads to."""

import time
from collections.abc import Mapping

from msgspec.structs import replace

from gadserve import tuning
from gadserve.constraint.expr import Flag
from gadserve.constraint.mask import Mask
from gadserve.constraint.masks import Masker, Matcher
from gadserve.constraint.reader import Cursor, StringRules
from gadserve.index.matching import SpanMatcher
from gadserve.rollout.citations import Citations
from gadserve.rollout.places import Chart, Place
from gadserve.rollout.settings import Settings

_OPEN = int(Flag.OPEN)


def chart_key(settings: Settings, matchers: Mapping[str, SpanMatcher]) -> tuple[object, ...]:
    """Return all that a shared place, or a habit there, depends on beside its position."""
    spans = tuple((site, matchers[each.index].quotes) for site, each in settings.spans.items())
    return settings.learning.scope, settings.segmentation, settings.stopping.tokens, spans


class Walk:
    def __init__(
        self,
        masker: Masker,
        chart: Chart,
        matchers: Mapping[str, SpanMatcher],
        settings: Settings,
        prefix: list[int],
    ) -> None:
        self.masker, self.vocabulary, self._settings = masker, masker.vocabulary, settings
        self._segmentation = segmentation = settings.segmentation
        self.is_greedy = settings.sampling.greedy
        self.rules = StringRules(masker.slots, settings.spans, matchers)
        self._unchecked_rules = StringRules(masker.slots) if settings.spans else self.rules
        # Only a search that settles each field by itself would part an id from its quote.
        cited = settings.spans if segmentation.by_field and segmentation.horizon != 0 else {}
        self._citations = Citations.of(masker.slots, cited, matchers, self.rules)
        self._matcher = Matcher(masker)
        self.tokens, self.text = list(prefix), self.vocabulary.text(prefix)
        start = masker.start()
        self.cursor = start and start.advance(self.text)
        self._stops = self.vocabulary.stops
        self._extra_stops = [t for t in settings.stopping.tokens if 0 <= t < self.vocabulary.size]
        self._counts_tokens = bool(settings.sampling.bad_words or settings.stopping.min_tokens)
        self._is_unusual = self._counts_tokens or self._citations is not None
        self.chart, self.mask_seconds = chart, 0.0
        chart.begin_walk(start.state if start else None)
        self.teaches_habits = chart.wants_habits

    def take(self, token: int, cursor: Cursor | None) -> None:
        self.tokens.append(token)
        self.cursor = cursor
        self.text = cursor.text if cursor else self.text + self.vocabulary.tokens[token]

    def place(self, cursor: Cursor | None, guessed: list[int]) -> Place:
        """Return the place after the tokens taken and then the guessed ones."""
        place = cursor and self.chart.places.get((cursor.state, cursor.in_key))
        if place and not self._is_unusual:
            return place
        began = time.perf_counter()
        place = place or self._usual_place(cursor, guessed)
        if self._is_unusual:
            place = self._own_place(place, cursor, guessed)
        self.mask_seconds += time.perf_counter() - began
        return place

    def place_of_one(self, token: int) -> Place:
        """Return a place that allows this token alone, whatever the grammar says."""
        only = Mask.of_tokens([token], self.vocabulary)
        return Place(only, None, True, 0, self._is_structural(self.cursor))

    def is_quoting(self, cursor: Cursor) -> bool:
        steering = self.rules.steering(cursor) if cursor.state.slots else None
        return bool(steering and any(reader.matcher.quotes for reader in steering))

    def is_free(self, cursor: Cursor) -> bool:
        state = cursor.state
        if not state.slots:
            return bool(state.flags & _OPEN)
        if self.rules.steering(cursor):
            return self.is_quoting(cursor)
        return bool(state.flags & _OPEN) or any(self.masker.slots[n].free for n in state.slots)

    def cuts(self, place: Place, after: Cursor | None) -> bool:
        """Whether the token that leads from `place` to `after` settles the text."""
        if after and self._citations and self._citations.id_pending(after):
            chose_a_length = (place.free and not place.id_pending) or after.crossed & _OPEN
            if not chose_a_length:
                return False
        is_at_id = place.id_pending or place.leads_to_id
        return is_at_id or self._segmentation.cuts(place.free, after, self.is_free)

    def refuses(self, token: int, after: Cursor | None) -> bool:
        """Whether the grammar cannot follow a token that the mask let through."""
        if self.cursor:
            return after is None
        return bool(self.masker.stand_ins) and not self._matcher.follows(self.tokens, [token])

    def finished(self, cursor: Cursor) -> bool:
        """Where fields are settled one by one, a closed document has no need of the end token."""
        closed = cursor.in_key and not cursor.state.distance and not cursor.state.next_bytes()
        return self._segmentation.by_field and closed

    def ends(self, token: int, place: Place) -> bool:
        return token in self._stops or (token in self._extra_stops and self.whole(place.mask))

    def whole(self, mask: Mask) -> bool:
        return any(map(mask.allows, self._stops))

    def _usual_place(self, cursor: Cursor | None, guessed: list[int]) -> Place:
        base = self.masker.mask(cursor and cursor.state, self._matcher, self.tokens, guessed)
        is_wide = base.size > tuning.FREE_TEXT_SHARE * self.vocabulary.size
        if cursor is None:
            position = 0 if is_wide else hash(base.key)
            return self._judged(Place(self._with_extra_stops(base), None, is_wide, position))
        key = self.masker.ruling_key(base, cursor, self.rules)
        if key and (known := self.chart.places.get((cursor.state, cursor.in_key, key))):
            return known
        mask, unchecked = self._with_string_rules(base, cursor)
        free = self.is_free(cursor) or (is_wide and not cursor.state.slots)
        steered = bool(self.rules.steering(cursor))
        place = Place(
            self._with_extra_stops(mask),
            unchecked,
            free,
            position=0 if free or steered else cursor.state.id,
            structural=self._is_structural(cursor),
            in_string=bool(cursor.state.slots),
            steered=steered,
            shared=key == (),
            habits=self.chart.habits[cursor.state, cursor.in_key],
        )
        if key:
            self.chart.places[cursor.state, cursor.in_key, key] = place
        elif place.shared:
            self.chart.places[cursor.state, cursor.in_key] = place
        return self._judged(place)

    def _judged(self, place: Place) -> Place:
        always_cuts = self._segmentation.cuts(place.free, None, self.is_free)
        place.searched = not (always_cuts or place.structural)
        # No search corrects a value that steers a key, so it may choose the spelling alone.
        may_steer = not place.structural or self.masker.is_one_text(place.mask)
        place.learnable = bool(place.position) and may_steer
        return place

    def _own_place(self, usual: Place, cursor: Cursor | None, guessed: list[int]) -> Place:
        """Add what depends on the text so far."""
        place = replace(usual, shared=False)
        if self._counts_tokens:
            place.mask = self._with_sampling(place.mask, tuple(self.tokens + guessed))
        if not (cursor and self._citations):
            return place
        if self._citations.id_pending(cursor):
            place.id_pending, place.position = True, 0
            place.searched = place.learnable = False
            if not cursor.in_key:
                base = self.masker.mask(cursor.state, self._matcher, self.tokens, guessed)
                place.any_passage = self.masker.ruled(base, cursor, self._citations.any_passage)
        elif self._citations.chooses_no_id(cursor, place.mask, self.vocabulary):
            # A search would try each other spelling in turn, and meet the same loss in the quote.
            place.leads_to_id = place.structural = True
            place.searched = place.learnable = False
        return place

    def _is_structural(self, cursor: Cursor | None) -> bool:
        return bool(self._segmentation.by_field and cursor and cursor.in_key)

    def _with_string_rules(self, base: Mask, cursor: Cursor) -> tuple[Mask, Mask | None]:
        """Return the mask, and the one without the request's checks if that is another."""
        mask = self.masker.ruled(base, cursor, self.rules)
        if mask is base or not self._settings.spans:
            return mask, None
        unchecked = self.masker.ruled(base, cursor, self._unchecked_rules)
        return mask, unchecked if unchecked.key != mask.key else None

    def _with_extra_stops(self, mask: Mask) -> Mask:
        if not (self._extra_stops and self.whole(mask)):
            return mask
        allowed = mask.unpacked(self.vocabulary)
        allowed[self._extra_stops] = True
        return Mask.of(allowed, self.vocabulary)

    def _with_sampling(self, mask: Mask, tokens: tuple[int, ...]) -> Mask:
        """Hold the end back until `min_tokens`, if the text can go on, and keep bad words out."""
        if len(tokens) < self._settings.stopping.min_tokens and self.whole(mask):
            allowed = mask.unpacked(self.vocabulary)
            allowed[[*self._stops, *self._extra_stops]] = False
            mask = Mask.of(allowed, self.vocabulary) if allowed.any() else mask
        # vLLM would miss a word that began before this rollout did.
        words = self._settings.sampling.bad_words
        last = [word[-1] for word in words if tokens[len(tokens) - len(word) + 1 :] == word[:-1]]
        if not any(map(mask.allows, last)):
            return mask
        allowed = mask.unpacked(self.vocabulary)
        allowed[last] = False
        return Mask.of(allowed, self.vocabulary)
