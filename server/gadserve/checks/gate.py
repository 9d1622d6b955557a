"""Judge a JSON document: parse it, validate it, run its checks, and drop what may be dropped."""

import asyncio
from collections import Counter, defaultdict
from dataclasses import replace

from gadserve.checks.base import Check, CheckResult, Sources, holder, is_number, with_floats
from gadserve.checks.claims import Claims
from gadserve.checks.plan import CheckPlan
from gadserve.checks.review import Outcome, Range
from gadserve.checks.visit import Due, Visit, earliest
from gadserve.constraint.json.document import Document, Value, parse
from gadserve.constraint.json.schema import pointer
from gadserve.violations import Violation


class JsonReview:
    """Reviews one candidate. The document begins at byte `start` and runs to the text's end."""

    def __init__(self, plan: CheckPlan, sources: Sources, start: int = 0) -> None:
        self._plan, self._sources, self._start = plan, sources, start
        self._document, self._done = Document(start), set[Value]()
        self._last = (-1, Outcome())
        self._claims = Claims(plan, self._run)

    async def __call__(self, text: bytes, *, final: bool) -> Outcome:
        if final:
            return await self._whole(text)
        if not self._plan.relevant:
            return Outcome()
        document = self._document.feed(text)
        if self._last[0] != document.offset:
            visit = Visit(self._plan, document, False, self._done).run()
            outcome = Outcome(visit.hold)
            faults = [document.fault] if document.fault else visit.faults
            outcome.failures += [_schema_failure(*fault) for fault in faults[:1]]
            if not faults:
                self._sort(await self._run(visit.due), outcome)
            if self._plan.citing and not outcome.failures:
                await self._release_claims(text, outcome)
            self._last = (document.offset, outcome)
        return self._last[1]

    async def _release_claims(self, text: bytes, outcome: Outcome) -> None:
        claims, document = self._claims, self._document
        if b"}" in text[max(self._last[0], 0) : document.offset]:
            await claims.settle(document)
        if claims.released:
            self._done |= claims.settled
            visit = Visit(self._plan, document, False, set(self._done), claims.released).run()
            outcome.hold, outcome.removed = visit.hold, list(claims.removed)
            outcome.settled = max(claims.released.values())

    async def _whole(self, text: bytes) -> Outcome:
        outcome, schema = Outcome(), self._plan.enforced
        try:
            parse(text[self._start :])
        except ValueError as fault:
            message = f"It is not JSON: {fault}."
            return Outcome(failures=[Violation("", "schema", message, self._start, len(text))])
        document = Document(self._start).feed(text, final=True)
        if document.fault:
            return Outcome(failures=[_schema_failure(*document.fault)])
        root = document.root
        assert root is not None
        written: dict[Value, list[Value]] = {}  # The items of each array that lost some.
        while not outcome.failures:
            if broken := schema.fault(schema.root, root.data):
                outcome.failures.append(_schema_failure(root.at(broken[0]), broken[1]))
            elif not (self._plan.attached and await self._check(document, outcome, written)):
                break
        if written and outcome.failures:
            # What was dropped is to blame, so write those arrays again.
            start = min(*(array.start for array in written), *(f.start for f in outcome.failures))
            causes = [f for f in outcome.failures if f.check != "schema"]
            fatal = any(failure.fatal for failure in outcome.failures)
            outcome.failures = [
                replace(v, start=start, end=len(text), fatal=fatal)
                for v in outcome.dropped + causes
            ]
        outcome.removed = _removed(written)
        outcome.data, outcome.roots = root.data, [root]
        outcome.empty = all(v.children or v.data in (None, "", [], {}) for v in root.walk())
        return outcome

    async def _check(
        self, document: Document, outcome: Outcome, written: dict[Value, list[Value]]
    ) -> bool:
        """Run all the checks. Return whether items were dropped, so that they must run again."""
        results = await self._run(Visit(self._plan, document, final=True).run().due)
        doomed = [(d, f) for d, f in results if f.message and d.scope.item and not d.scope.report]
        if not doomed:
            self._sort(results, outcome)
            return False
        outcome.dropped += [_violation(due, result) for due, result in doomed]
        for item in dict.fromkeys(due.scope.item for due, _ in doomed):
            if item and (array := item.parent):
                written.setdefault(array, list(array.children.values()))
                del array.children[item.key]
                outcome.dropped_items += [
                    {"path": pointer(item.path), "value": with_floats(item.data)}
                ]
        for array in written:
            array.data[:] = [kept.data for kept in array.children.values()]
            if not array.children and _attached(array):
                outcome.failures.append(_schema_failure(array, "Every item was dropped."))
        return True

    async def _run(self, dues: list[Due]) -> list[tuple[Due, CheckResult]]:
        """Run each check once over all its values. Of an anyOf, one passing branch is enough."""
        batches: dict[Check, list[Due]] = defaultdict(list)
        for due in dues:
            batches[due.check].append(due)
        found: list[tuple[Due, CheckResult]] = []
        for check, batch in batches.items():
            found += zip(
                batch, await check.run([due.value for due in batch], self._sources), strict=True
            )
            await asyncio.sleep(0)
        for depth in reversed(range(max((len(due.scope.branches) for due in dues), default=0))):
            found = _best_branches(found, depth)
        return found

    def _sort(self, results: list[tuple[Due, CheckResult]], outcome: Outcome) -> None:
        for due, result in results:
            value, path = due.value, pointer(due.value.path)
            if result.evidence and not due.scope.report:
                outcome.evidence[path, due.name] = [_range(node) for node in result.evidence]
            if result.span:
                fields = dict(zip(("source", "start", "end"), result.span, strict=True))
                outcome.spans.append({"path": pointer(value.current_path), **fields})
            if result.support is not None:
                outcome.support[pointer(value.current_path)] = round(result.support, 4)
            if result.warning:
                outcome.warnings.append(f"{pointer(value.current_path)}: {result.warning}")
            if result.message and due.scope.report:
                outcome.reported.append(_violation(due, result))
            elif result.message:
                fatal = self._plan.verifies(due.check, due.scope.enforce)
                start, end = earliest(due.check, value), max(_range(v)[1] for v in _read(due))
                violation = _violation(due, result)
                outcome.failures.append(replace(violation, start=start, end=end, fatal=fatal))


def _best_branches(
    found: list[tuple[Due, CheckResult]], depth: int
) -> list[tuple[Due, CheckResult]]:
    """Leave out each branch at this depth that has a sibling with a lesser fault, or none."""
    gravity: Counter[tuple[object, int, int]] = Counter()
    for due, result in found:
        if result.message and len(due.scope.branches) > depth:
            branch = due.scope.branches[depth]
            gravity[branch] = max(gravity[branch], 1 if due.scope.report else 2)
    excused = {
        (group, index, count)
        for (group, index, count), own in gravity.items()
        if any(gravity[group, other, count] < own for other in range(count))
    }
    return [(due, f) for due, f in found if not excused.intersection(due.scope.branches)]


def _read(due: Due) -> list[Value]:
    """Return values whose ends bound all that the check has read."""
    top = holder(due.value)
    while due.check.reads_root and top.parent:
        top = top.parent
    names = due.check.reads
    if names is None or due.check.reads_root or not names <= top.children.keys():
        return [top]
    return [due.value, *(top.children[name] for name in names)]


def _range(value: Value) -> Range:
    """A number is known to end only by the byte after it."""
    return value.start, (value.end or value.start) + is_number(value.data)


def _violation(due: Due, result: CheckResult) -> Violation:
    return Violation(pointer(due.value.path), due.name, result.message or "")


def _schema_failure(value: Value, message: str) -> Violation:
    return Violation(pointer(value.path), "schema", message, *_range(value))


def _attached(value: Value) -> bool:
    return value.parent is None or (value.key in value.parent.children and _attached(value.parent))


def _removed(written: dict[Value, list[Value]]) -> list[Range]:
    """Return the bytes to cut: each dropped item with the comma on one side of it."""
    ranges = []
    for array, items in written.items():
        last_kept = max(map(int, array.children), default=-1)
        for index, item in enumerate(items if array.children and _attached(array) else ()):
            if index > last_kept:
                ranges.append((items[index - 1].end or 0, item.end or 0))
            elif index not in array.children:
                ranges.append((item.start, items[index + 1].start))
    return sorted(ranges)
