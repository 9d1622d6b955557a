"""The rows that one rollout asks of the sampler."""

from array import array
from collections import Counter
from collections.abc import Sequence
from random import Random

from gadserve.constraint.mask import Mask
from gadserve.constraint.vocabulary import Vocabulary
from gadserve.rollout.drafts import Draft
from gadserve.rollout.plan import Pooled, Sheet
from gadserve.rollout.settings import Sampling
from gadserve.rollout.steering import Steering
from gadserve.rollout.values import NO_VALUES, Table
from gadserve.sampler.rows import Row, Shaping

_NO_SHAPING = Shaping()


class RowWriter:
    """`forks` asks for the logits of the tokens that a search may come back for."""

    def __init__(
        self,
        sampling: Sampling,
        steering: Steering,
        random: Random,
        forks: bool,
        prompt: Sequence[int],
        prefix: list[int],
        vocabulary: Vocabulary,
    ) -> None:
        self._steering, self._temperature, self._forks = steering, sampling.temperature, forks
        self._shaping = shaping = sampling.shaping if sampling.shaping != _NO_SHAPING else None
        # The token at each depth has its own number, however far drafts look ahead.
        self._random, self._uniforms = random.random, list[float]()
        self._counts = Counter(prefix) if shaping and shaping.penalises else None
        self._prompt = None
        if shaping and shaping.repetition != 1:
            read = [token for token in set(prompt) if token < vocabulary.size]
            self._prompt = Mask.of_tokens(read, vocabulary)

    def write(self, draft: Draft, made: int, plan: Sheet, pool: Pooled) -> list[Table]:
        """Add the rows after `made` tokens. Return the values that steer each draw."""
        steering, uniforms, tables = self._steering, self._uniforms, []
        while len(uniforms) <= made + len(draft.tokens):
            uniforms.append(self._random())
        prompt, seen, counts = pool.place(self._prompt) if self._prompt else -1, b"", b""
        for offset, place in enumerate(draft.places):
            learns, is_first = place.learnable and steering.is_on, not (made or offset)
            table = steering.table(place, is_first) if learns or is_first else NO_VALUES
            tables.append(table)
            if self._counts is not None:
                seen, counts = self._penalised(draft.tokens[:offset])
            row = Row(
                pool.place(place.mask),
                self._temperature,
                uniforms[made + offset],
                table.default,
                table.tokens,
                table.values,
                self._shaping,
                seen,
                counts,
                place.mask.few if place.searched and (learns or self._forks) else b"",
                prompt,
            )
            if place.unchecked or place.any_passage:
                unsteered = (0, b"", b"", self._shaping, seen, counts, b"", prompt)
                for wider in filter(None, (place.unchecked, place.any_passage)):
                    plan.rows.append(
                        Row(pool.place(wider), row.temperature, row.uniform, *unsteered)
                    )
                    plan.offsets.append(offset)
            plan.rows.append(row)
            plan.offsets.append(offset)
        return tables

    def take(self, token: int) -> None:
        if self._counts is not None:
            self._counts[token] += 1

    def _penalised(self, guessed: list[int]) -> tuple[bytes, bytes]:
        assert self._counts is not None
        counts = self._counts
        if guessed:
            counts = counts.copy()
            counts.update(guessed)
        return array("i", counts).tobytes(), array("i", counts.values()).tobytes()
