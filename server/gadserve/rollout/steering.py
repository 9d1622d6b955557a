"""Which learned values steer one rollout, place by place."""

import math

from gadserve.rollout.contexts import fingerprint
from gadserve.rollout.kinds import Draw, Start
from gadserve.rollout.messages import Context
from gadserve.rollout.places import Place
from gadserve.rollout.settings import Settings
from gadserve.rollout.values import NO_VALUES, Table, Values
from gadserve.sampler.rows import Drawn

_NO_REGRET = -1e-6
_HALF = math.log(0.5)


class Steering:
    """`can_reject` says that the rollout is searched, which corrects a value that is too high."""

    def __init__(
        self,
        values: Values | None,
        settings: Settings,
        start: Start,
        can_reject: bool,
    ) -> None:
        self._values, self._can_reject, self._banned = values, can_reject, start.banned
        self._beta, self._temperature = settings.learning.beta, settings.sampling.temperature
        self.is_on, self._novel = bool(self._beta), start.novel
        # While a greedy answer has cost no regret, it is the best one, and nothing may steer it.
        is_first = isinstance(start.kind, Draw) and start.kind.first
        self._unbeatable = is_first and settings.sampling.greedy

    def table(self, place: Place, is_first: bool) -> Table:
        """The first token must be none that the tree knows already."""
        table = self._learned(place)
        if is_first and self._banned:
            return Table.of(table.by_token | dict.fromkeys(self._banned, -math.inf), table.default)
        return table

    def _learned(self, place: Place) -> Table:
        if self._values is None or self._unbeatable or self._novel:
            return NO_VALUES
        if not (self.is_on and place.learnable):
            return NO_VALUES
        optimistic = self._can_reject and not place.structural
        return self._values.table(place.position, self._beta, optimistic)

    def context(self, place: Place, table: Table, drawn: Drawn, cut: bool) -> Context | None:
        """Return what the model makes of the prompt, if this is the segment's first chance.

        A segment that ends here with no value on it has nothing to learn or to unlearn.
        """
        if self._novel is not None or self._values is None or (cut and table is NO_VALUES):
            return None
        seen = fingerprint(drawn, place.mask.few, self._temperature)
        self._novel = self._values.is_novel(place.position, seen)
        return Context(place.position, seen, self._novel)

    def may_have_chosen(self, place: Place, table: Table, drawn: Drawn) -> bool:
        """Whether another token might have been drawn without values."""
        is_usual_spelling = place.structural and drawn.logp - drawn.kept > _HALF
        return any(map(math.isfinite, table.by_token.values())) and not is_usual_spelling

    def take(self, drawn: Drawn, cut: bool) -> None:
        if self._unbeatable:
            self._unbeatable = drawn.logp - drawn.best > _NO_REGRET
        if cut:
            self._novel = None
