"""The text that the grammar or a passage leaves no choice about, and the token to begin it."""

from gadserve.constraint.reader import Cursor, StringRules
from gadserve.constraint.vocabulary import Vocabulary
from gadserve.rollout.records import Source
from gadserve.rollout.runs import Found

_BLANKS = frozenset(b" \t\r\n")
_LOOKAHEAD = 24
_FEW_PLACES = 4


class Dictation:
    """`run` is the guess from an earlier run, which stands where nothing is dictated."""

    def __init__(self, vocabulary: Vocabulary, rules: StringRules) -> None:
        self._vocabulary, self._rules = vocabulary, rules

    def forced(self, cursor: Cursor, run: Found | None) -> Found | None:
        """Follow the grammar while it leaves no choice but that of white space."""
        state, text = cursor.state, cursor.text[-1:] or b" "
        while len(text) < _LOOKAHEAD and state.distance:
            choices = state.next_bytes()
            if text.endswith((b":", b",")) and ord(" ") in choices:
                choices = frozenset(b" ")
            elif len(choices) > 1:
                choices -= _BLANKS
            if len(choices) != 1:
                break
            text += bytes(choices)
            state = state.step(text[-1]) or state
        return self._first_token(text[1:], run) or run

    def quoted(self, cursor: Cursor, run: Found | None) -> Found | None:
        for reader in self._rules.steering(cursor):
            content, passage = cursor.text[cursor.opened :], self._rules.passage(cursor, reader)
            ahead = reader.matcher.ahead(reader.find(content, passage).matches, _LOOKAHEAD)
            if not (found := self._first_token(ahead.first, run)):
                continue
            # A passage's typography is folded, so a long run knows better than its text.
            if found[0] is Source.DICTATED and run and run[0] >= Source.RUN_3:
                return run
            if ahead.all_begin_with(self._vocabulary.tokens[found[1]]):
                return found
            if ahead.places <= _FEW_PLACES:
                return Source.OPTION, found[1]
        return run

    def _first_token(self, text: bytes, run: Found | None) -> Found | None:
        """The model spells a text as it has read it, which is not always by the longest tokens."""
        if run and (data := self._vocabulary.tokens[run[1]]) and text.startswith(data):
            return Source.DICTATED_RUN, run[1]
        token = self._vocabulary.longest(text[:1] + text[1:].partition(b" ")[0])
        return None if token is None else (Source.DICTATED, token)
