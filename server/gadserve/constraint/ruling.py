"""Narrow a position's mask by the rules on the string being written, or about to be."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property

from gadserve.constraint.expr import Slot
from gadserve.constraint.mask import Mask
from gadserve.constraint.reader import Cursor, StringRules
from gadserve.constraint.tracker import State
from gadserve.constraint.vocabulary import Bools, Vocabulary, count_characters

_NO_LEAD = -1
_TOKEN_BYTES = 150  # What the tables take for each token with a quotation mark.
# By their *head*, the bytes that go into the string being written with the mark that closes it.
Heads = dict[bytes, list[int]]


class Ruling:
    """The tokens of one position, sorted so that one verdict of the rules holds for many."""

    def __init__(self, mask: Mask, state: State, slots: list[Slot], vocabulary: Vocabulary) -> None:
        self._mask, self._state, self._vocabulary = mask, state, vocabulary
        self._heads: Heads = defaultdict(list)
        # The tokens that write into a later string with rules, by the bytes that open it.
        self._entering: Heads = defaultdict(list)
        self.entered: set[int] = set()  # The slots of those strings.
        self._known: dict[Hashable, Mask] = {}
        quoted = vocabulary.before_quote
        for token in quoted if mask.bits else quoted.keys() & mask.tokens(vocabulary):
            if mask.allows(token):
                self._sort(token, slots)
        self.memory = sum(map(len, self._heads.values())) * _TOKEN_BYTES
        self.memory += vocabulary.size if state.slots else 0

    def mask(self, cursor: Cursor, rules: StringRules) -> Mask:
        key = rules.key(cursor, self.entered)
        if key is not None and (known := self._known.get(key)):
            return known
        refused = set(self._refused_openings(cursor, rules))
        if not rules.binding(cursor):
            mask = self._without(refused)
        elif (tokens := rules.following(cursor, self._vocabulary)) is not None:
            going_on = tokens[self._plain[tokens]].tolist()
            closing = self._closing(cursor, rules, self._heads_after(going_on))
            mask = Mask.of_tokens(going_on + list(closing - refused), self._vocabulary)
        else:
            allowed = self._plain & rules.continuations(cursor, self._vocabulary)
            heads = self._heads if key is None else self._heads_by_length
            allowed[list(self._closing(cursor, rules, heads.items()) - refused)] = True
            mask = Mask.of(allowed, self._vocabulary)
        if key is not None:
            self._known[key] = mask
            self.memory += mask.memory()
        return mask

    def _sort(self, token: int, slots: list[Slot]) -> None:
        data, state = self._vocabulary.tokens[token], self._state
        head = None if state.slots else b""
        for size, byte in enumerate(data, 1):
            state = state.step(byte) or state
            if head is None:
                head = None if state.slots else data[:size]
            elif size < len(data) and any(slots[slot].has_rules for slot in state.slots):
                self._entering[data[:size]].append(token)
                self.entered |= state.slots
                break
        self._heads[data if head is None else head].append(token)

    def _refused_openings(self, cursor: Cursor, rules: StringRules) -> Iterator[int]:
        vocabulary = self._vocabulary
        for opening, tokens in self._entering.items():
            inside = cursor.advance(opening)
            # The index is asked once, for all that go no further than into a span.
            opens = inside is not None and rules.allows(cursor, opening)
            going_on = rules.following(inside, vocabulary) if inside and opens else None
            known = None if going_on is None else set(going_on.tolist())
            for token in tokens:
                data = vocabulary.tokens[token]
                body = data[len(opening) :]
                if known is not None and b'"' not in body and body in vocabulary.ids:
                    is_allowed = vocabulary.ids[body] in known
                else:
                    is_allowed = opens and rules.allows(cursor, data)
                if not is_allowed:
                    yield token

    def _without(self, refused: set[int]) -> Mask:
        if not refused:
            return self._mask
        tokens = self._mask.tokens(self._vocabulary)
        return Mask.of_tokens([token for token in tokens if token not in refused], self._vocabulary)

    def _closing(
        self, cursor: Cursor, rules: StringRules, heads: Iterable[tuple[bytes, list[int]]]
    ) -> set[int]:
        return {token for head, tokens in heads if rules.allows(cursor, head) for token in tokens}

    def _heads_after(self, going_on: list[int]) -> Iterator[tuple[bytes, list[int]]]:
        """Most heads fail at once, since the span does not go on as they begin."""
        for lead in self._heads_by_lead.keys() & [_NO_LEAD, *going_on]:
            yield from self._heads_by_lead[lead].items()

    @cached_property
    def _plain(self) -> Bools:
        plain = self._mask.unpacked(self._vocabulary)
        plain[self._vocabulary.has_quote] = False
        return plain

    @cached_property
    def _heads_by_lead(self) -> dict[int, Heads]:
        by_lead: dict[int, Heads] = defaultdict(dict)
        for head, tokens in self._heads.items():
            lead = self._vocabulary.before_quote[tokens[0]]
            by_lead[lead if lead is not None and self._plain[lead] else _NO_LEAD][head] = tokens
        return by_lead

    @cached_property
    def _heads_by_length(self) -> Heads:
        """Where only lengths are asked for, one head stands for all that are like it."""
        firsts: dict[Hashable, bytes] = {}
        merged: Heads = defaultdict(list)
        for head, tokens in self._heads.items():
            inside, after = self._state.after(head[:-1]), self._state.after(head)
            kind = (count_characters(head), inside and inside.slots, after and after.slots)
            merged[firsts.setdefault(kind, head)] += tokens
        return merged
