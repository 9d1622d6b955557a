"""What a rejected rollout knows of the tokens that it did not take.

With these in the tree, the next rollout starts behind such a token instead of spending a step
of the model to learn its probability.
"""

import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gadserve.constraint.reader import Cursor
from gadserve.rollout.masses import combining
from gadserve.rollout.messages import Fork, Step
from gadserve.rollout.places import Place
from gadserve.rollout.settings import Settings
from gadserve.rollout.values import Table
from gadserve.rollout.walk import Walk

_MOST = 12


class Untaken(NamedTuple):
    depth: int
    cursor: Cursor | None
    place: Place
    table: Table
    taken: Step
    logits: bytes  # Of the tokens that the place allows.


def fork(walk: Walk, settings: Settings, untaken: Untaken) -> Fork:
    depth, before, place, table, taken, peeked = untaken
    tokens = np.frombuffer(place.mask.few, np.int32).tolist()
    logits = dict(zip(tokens, np.frombuffer(peeked, np.float32).tolist(), strict=True))
    own = logits.pop(taken.token)
    temperature = settings.sampling.temperature or 1
    scores = {t: taken.score + (x - own) / temperature for t, x in logits.items()}
    masses = {t: score + table.by_token.get(t, table.default) for t, score in scores.items()}
    steps = []
    for token in sorted(masses, key=masses.__getitem__, reverse=True)[:_MOST]:
        ends = token in walk.vocabulary.stops
        after = before if ends else before and before.advance(walk.vocabulary.tokens[token])
        distance = int(after.state.distance) if after else 0
        # A token that the guard may have to replace is left for a rollout to draw.
        is_refused = before is not None and after is None
        can_close = not is_refused and depth + 1 + distance < settings.max_tokens
        if (ends or can_close) and masses[token] > -math.inf:
            whole = ends or bool(after and walk.finished(after))
            cut, value = whole or walk.cuts(place, after), masses.pop(token) - scores[token]
            step = replace(
                taken, token=token, score=scores[token], value=value, cut=cut, distance=distance
            )
            step.share += step.score - taken.score
            steps.append((step, whole))
    return Fork(depth, steps, combining(settings.sampling.greedy)(masses.values()))
