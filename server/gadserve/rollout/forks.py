"""What a rejected rollout knows of the tokens that it did not take.

With these in the tree, the next rollout starts behind such a token instead of spending a step
of the model to learn its probability.
"""

import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gadserve.rollout.messages import Fork, Settings, Step
from gadserve.rollout.trial import best, log_sum
from gadserve.rollout.values import Table
from gadserve.rollout.walk import Place, Walk

_MOST = 12


class Untaken(NamedTuple):
    depth: int
    place: Place
    table: Table
    taken: Step
    logits: bytes  # Of the tokens that the place allows.


def fork(walk: Walk, settings: Settings, untaken: Untaken) -> Fork:
    depth, place, table, taken, peeked = untaken
    tokens = np.frombuffer(place.mask.few, np.int32).tolist()
    logits = dict(zip(tokens, np.frombuffer(peeked, np.float32).tolist(), strict=True))
    own = logits.pop(taken.token)
    scores = {t: taken.score + (x - own) / (settings.temperature or 1) for t, x in logits.items()}
    masses = {t: score + table.by_token.get(t, table.default) for t, score in scores.items()}
    steps = []
    for token in sorted(masses, key=masses.__getitem__, reverse=True)[:_MOST]:
        ends, before = token in walk.vocabulary.stops, place.cursor
        after = before if ends else before and before.advance(walk.vocabulary.tokens[token])
        distance = int(after.state.distance) if after else 0
        # A token that the guard may have to replace is left for a rollout to draw.
        safe = ends or ((after or not before) and depth + 1 + distance < settings.max_tokens)
        if safe and masses[token] > -math.inf:
            whole = ends or bool(after and walk.finished(after))
            cut, value = whole or walk.cuts(place, after), masses.pop(token) - scores[token]
            step = replace(
                taken, token=token, score=scores[token], value=value, cut=cut, distance=distance
            )
            steps.append((step, whole))
    return Fork(depth, steps, (log_sum if settings.temperature else best)(masses.values()))
