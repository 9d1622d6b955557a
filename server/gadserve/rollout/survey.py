"""Work out a new grammar's likely places while its host is idle, so that no step waits for them."""

from collections import deque
from collections.abc import Iterator

from gadserve.constraint.reader import Cursor
from gadserve.rollout.guesses import Guesser
from gadserve.rollout.places import Place
from gadserve.rollout.walk import Walk

_MOST_PLACES = 80
_LEAST_CHANCE = 0.1
_FEW_TOKENS, _MOST_WORDS = 64, 4  # Where a key or an option is chosen.


def survey(walk: Walk, guesser: Guesser) -> Iterator[None]:
    """Yield after each place. It fills the chart and the tracker, and changes no draw."""
    assert walk.cursor
    todo, seen = deque([(walk.cursor, list[int]())]), {walk.cursor.state}
    for _ in range(_MOST_PLACES):
        cursor, tokens = todo.popleft()
        place = walk.place(cursor, tokens)
        for token in _likely(walk, guesser, cursor, place):
            after = cursor.advance(walk.vocabulary.tokens[token])
            if after and after.state not in seen and after.state.distance:
                seen.add(after.state)
                todo.append((after, [*tokens, token]))
        if not todo:
            return
        yield


def _likely(walk: Walk, guesser: Guesser, cursor: Cursor, place: Place) -> list[int]:
    if place.in_string:
        return guesser.closings(place, _LEAST_CHANCE)
    guesses = guesser.guesses(cursor, place, [])
    likely = [guess.token for guess in guesses if guess.chance >= _LEAST_CHANCE]
    if likely or place.mask.size > _FEW_TOKENS:
        return likely or [guess.token for guess in guesses[:1]]
    texts = walk.vocabulary.tokens
    by_length = sorted(place.mask.tokens(walk.vocabulary), key=lambda token: len(texts[token]))
    longest = {texts[token][:1]: token for token in by_length if texts[token].strip()}
    return list(longest.values())[:_MOST_WORDS]
