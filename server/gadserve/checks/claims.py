"""Settle a list of claims item by item, so that a stream need not wait for its end."""

from collections.abc import Awaitable, Callable

from gadserve.checks.base import CheckResult, holder
from gadserve.checks.plan import CheckPlan
from gadserve.checks.review import Range
from gadserve.checks.supported import Supported
from gadserve.checks.visit import Due, Visit
from gadserve.constraint.json.document import Document, Value

Run = Callable[[list[Due]], Awaitable[list[tuple[Due, CheckResult]]]]


class Claims:
    """An item that neither passes nor is dropped whole leaves its list to the final review."""

    def __init__(self, plan: CheckPlan, run: Run) -> None:
        self._plan, self._run = plan, run
        self.settled: set[Value] = set()
        self.released: dict[Value, int] = {}  # For each list, the end of its last item that stays.
        self.removed: list[Range] = []
        self._dropped: dict[Value, int] = {}  # For each list, where its latest dropped items begin.
        self._stalled: set[Value] = set()

    async def settle(self, document: Document) -> None:
        dues = Visit(self._plan, document, final=True, done=set(self.settled)).run().due
        holders = (holder(due.value) for due in dues if isinstance(due.check, Supported))
        lists = (each.parent for each in holders if each.parent and isinstance(each.key, int))
        for claims in dict.fromkeys(lists):
            for item in claims.children.values():
                if item.end is None or claims in self._stalled:
                    break
                if item not in self.settled:
                    own = [due for due in dues if item.start <= due.value.start < item.end]
                    await self._settle(claims, item, own)

    async def _settle(self, claims: Value, item: Value, dues: list[Due]) -> None:
        failed = [due for due, r in await self._run(dues) if r.message and not due.scope.report]
        if any(due.scope.item is item for due in failed):
            self._dropped.setdefault(claims, item.start)
        elif failed:
            self._stalled.add(claims)
            return
        else:
            if claims in self._dropped:
                self.removed.append((self._dropped.pop(claims), item.start))
            self.released[claims] = item.end or 0
        self.settled.add(item)
