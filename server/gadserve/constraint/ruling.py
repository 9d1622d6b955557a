"""Narrow a position's mask by the rules on the string being written, or about to be."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Set
from functools import cached_property
from itertools import chain
from typing import TypeVar

from gadserve.constraint.expr import Slot
from gadserve.constraint.mask import Mask
from gadserve.constraint.reader import Cursor, StringRules
from gadserve.constraint.tracker import State
from gadserve.constraint.vocabulary import Bools, Vocabulary, count_characters
from gadserve.index.matching import Next

T = TypeVar("T")

_NO_LEAD = -1
_TOKEN_BYTES = 150  # What the tables take for each token with a quotation mark.
# By their *head*, the bytes that go into the string being written with the mark that closes it.
Heads = dict[bytes, list[int]]


class _Entering:
    """The tokens that write one opening, and then a *body* within the string that it opens."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.by_body: dict[int, list[int]] = defaultdict(list)  # Where that is a token itself.
        self.by_lead: dict[int, list[int]] = defaultdict(list)  # The rest, by its first token.

    def add(self, token: int, body: bytes, vocabulary: Vocabulary) -> None:
        lead = vocabulary.longest(body.partition(b'"')[0])
        is_whole = lead is not None and vocabulary.tokens[lead] == body
        self.tokens.append(token)
        groups = self.by_body if is_whole else self.by_lead
        groups[_NO_LEAD if lead is None else lead].append(token)


def _values(groups: dict[int, T], keys: Set[int]) -> Iterator[T]:
    return map(groups.__getitem__, groups.keys() & keys)


class Ruling:
    """The tokens of one position, sorted so that one verdict of the rules holds for many."""

    def __init__(self, mask: Mask, state: State, slots: list[Slot], vocabulary: Vocabulary) -> None:
        self._mask, self._state, self._vocabulary = mask, state, vocabulary
        self._heads: Heads = defaultdict(list)
        # The tokens that write into a later string with rules, by the bytes that open it.
        self._entering: dict[bytes, _Entering] = defaultdict(_Entering)
        self.entered: set[int] = set()  # The slots of those strings.
        self._known: dict[Hashable, Mask] = {}
        self._has_least_length = any(slots[slot].min_length for slot in state.slots)
        quoted = vocabulary.quoted
        for token in quoted if mask.bits else quoted.intersection(mask.tokens(vocabulary)):
            if mask.allows(token):
                self._sort(token, slots)
        self.memory = sum(map(len, self._heads.values())) * _TOKEN_BYTES
        self.memory += vocabulary.size if state.slots else 0

    def mask(self, cursor: Cursor, rules: StringRules) -> Mask:
        key = rules.key(cursor, self.entered)
        if key is not None and (known := self._known.get(key)):
            return known
        refused = self._refused_openings(cursor, rules)
        if not rules.binding(cursor):
            mask = self._without(refused)
        elif span := rules.following(cursor, self._vocabulary):
            quoted = self._quoted_in_span(cursor, rules, span) - refused
            going_on = filter(self._mask.allows, span.tokens - self._vocabulary.quoted)
            mask = Mask.of_tokens([*quoted, *going_on], self._vocabulary)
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
                self._entering[data[:size]].add(token, data[size:], self._vocabulary)
                self.entered |= state.slots
                break
        self._heads[data if head is None else head].append(token)

    def _refused_openings(self, cursor: Cursor, rules: StringRules) -> set[int]:
        """The index is asked once for all the tokens that open a span alike."""
        refused, vocabulary = set[int](), self._vocabulary
        for opening, entering in self._entering.items():
            refused.update(entering.tokens)
            if not ((inside := cursor.advance(opening)) and rules.allows(cursor, opening)):
                continue
            undecided = entering.tokens
            if span := rules.following(inside, vocabulary):
                refused.difference_update(*_values(entering.by_body, span.tokens))
                undecided = [*chain(*_values(entering.by_lead, span.tokens))]
                undecided += entering.by_lead.get(_NO_LEAD, ())
            refused.difference_update(
                [token for token in undecided if rules.allows(cursor, vocabulary.tokens[token])]
            )
        return refused

    def _without(self, refused: set[int]) -> Mask:
        if not refused:
            return self._mask
        tokens = self._mask.tokens(self._vocabulary)
        return Mask.of_tokens([token for token in tokens if token not in refused], self._vocabulary)

    def _closing(
        self, cursor: Cursor, rules: StringRules, heads: Iterable[tuple[bytes, list[int]]]
    ) -> set[int]:
        return set().union(*[tokens for head, tokens in heads if rules.allows(cursor, head)])

    def _quoted_in_span(self, cursor: Cursor, rules: StringRules, span: Next) -> set[int]:
        """Most heads are one token and the closing mark, and the index has judged that token."""
        closers, others = self._heads_by_lead
        leads = {_NO_LEAD, *span.lasts} if rules.may_close(cursor) else span.lasts
        undecided = chain(*(heads.items() for heads in _values(others, {_NO_LEAD, *span.tokens})))
        return self._closing(cursor, rules, undecided).union(*_values(closers, leads))

    @cached_property
    def _plain(self) -> Bools:
        plain = self._mask.unpacked(self._vocabulary)
        plain[list(self._vocabulary.quoted)] = False
        return plain

    @cached_property
    def _heads_by_lead(self) -> tuple[dict[int, list[int]], dict[int, Heads]]:
        """By the token that they begin with: the heads that only close after it, and the rest."""
        closers, others = dict[int, list[int]](), defaultdict[int, Heads](dict)
        for head, tokens in self._heads.items():
            lead = self._vocabulary.before_quote[tokens[0]]
            text = b"" if lead is None else self._vocabulary.tokens[lead]
            after = self._state.after(head)
            is_closer = head == text + b'"' and after is not None and not after.slots
            if is_closer and not (text and self._has_least_length):
                closers[_NO_LEAD if lead is None else lead] = tokens
            else:
                others[_NO_LEAD if lead is None else lead][head] = tokens
        return closers, others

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
