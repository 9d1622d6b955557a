"""Compiled constraints and their checks, in a bounded cache."""

import asyncio
import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

from gadserve import limits, metrics
from gadserve.answer.trackers import Trackers
from gadserve.checks.plan import CheckPlan
from gadserve.constraint.expr import Slot
from gadserve.constraint.masks import Masker
from gadserve.constraint.reader import Cursor
from gadserve.constraint.sandbox import Sandbox
from gadserve.constraint.spec import Built, Spec
from gadserve.constraint.vocabulary import Vocabulary
from gadserve.errors import InvalidConstraint, LimitExceeded, Unsatisfiable
from gadserve.index.store import Indexes
from gadserve.probation import ProbationCache
from gadserve.sharing import SharedWork

_PLAN_BYTES_A_BYTE = 40  # What a parsed schema and its validator take, for each byte of its text.
_ENTRY_BYTES, _STATED_BYTES = 20_000, 70
_MASKER_BYTES = limits.CACHE_BYTES // 4


@dataclass
class Constraint:
    spec: Spec
    key: str
    built: Built
    plans: list[CheckPlan]  # One for each schema within.
    trackers: Trackers

    def memory(self) -> int:
        stated = sum(len(values) for _, values in self.spec.stated) * _STATED_BYTES
        return (
            _ENTRY_BYTES
            + stated
            + len(self.built.program)
            + len(self.spec.source) * _PLAN_BYTES_A_BYTE
        )

    def start(self) -> Cursor:
        """Return the place before any text. The grammar must have a tracker."""
        return Cursor.at(self.trackers.of(self.built.program).start)

    def slots(self) -> list[Slot]:
        return self.trackers.of(self.built.program).slots


class Constraints:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox, self.indexes, self._trackers = sandbox, Indexes(sandbox.index), Trackers()
        self._compiled = ProbationCache(limits.CACHE_BYTES, Constraint.memory)
        self._compiling: SharedWork[Constraint] = SharedWork()
        self._maskers = ProbationCache(_MASKER_BYTES, Masker.memory)
        self._loading: SharedWork[Masker] = SharedWork()
        self._plans = ProbationCache[tuple[CheckPlan, int]](limits.CACHE_BYTES // 4, itemgetter(1))

    async def get(self, spec: Spec, label: str) -> Constraint:
        """Return a request's own constraint, and count whether the cache had it."""
        key = spec.key()
        metrics.cache.labels(label, "hit" if self._compiled.get(key) else "miss").inc()
        return await self._shared(spec, key, label)

    async def get_derived(self, spec: Spec, label: str) -> Constraint:
        """Return a constraint that no caller has sent."""
        return await self._shared(spec, spec.key(), label)

    async def _shared(self, spec: Spec, key: str, label: str) -> Constraint:
        if known := self._compiled.get(key):
            return known
        return await self._compiling.join(key, partial(self._compile, spec, key, label))

    async def get_for_tools(self, spec: Spec, label: str, tools: Mapping[str, Any]) -> Constraint:
        """As `get`, but a fault in the schema of one of the `tools` names that tool."""
        try:
            return await self.get(spec, label)
        except (InvalidConstraint, Unsatisfiable):
            for name, schema in tools.items():
                alone = Spec("json", json.dumps(schema), closed=spec.closed, tools=True)
                with naming_tool(name):
                    await self.get(alone, label)
            raise

    async def masker(self, constraint: Constraint, vocabulary: Vocabulary) -> Masker:
        """Return XGrammar's own form of a grammar, by which to read a text if it has no tracker."""

        async def load() -> Masker:
            loaded = await asyncio.to_thread(Masker.precompiled, program, vocabulary)
            return self._maskers.put(key, loaded, is_slow=True)

        key, program = constraint.key, constraint.built.program
        return self._maskers.get(key) or await self._loading.join(key, load)

    async def vetted_plan(self, schema: Any, tool: bool, label: str) -> CheckPlan:
        """For a schema that a parser may have left out of the grammar, and of the sandbox."""
        source = json.dumps(schema)
        if entry := self._plans.get((source, tool)):
            return entry[0]
        await self.get_derived(Spec("json", source, tools=tool), label)
        return await self.plan(schema, tool)

    async def plan(self, schema: Any, tool: bool) -> CheckPlan:
        if not isinstance(schema, dict | bool):
            raise InvalidConstraint("The schema at # must be a JSON object.")
        key = (json.dumps(schema), tool)
        if (entry := self._plans.get(key)) is None:
            # A copy, since a plan tells subschemas apart by identity.
            plan = await asyncio.to_thread(CheckPlan, json.loads(key[0]), tool)
            entry = self._plans.put(key, (plan, _ENTRY_BYTES + len(key[0]) * _PLAN_BYTES_A_BYTE))
        return entry[0]

    async def _compile(self, spec: Spec, key: str, label: str) -> Constraint:
        began = time.perf_counter()
        built = await self.sandbox.build(spec)  # First: it proves the schemas safe to load here.
        plans = [await self.plan(schema, spec.tools) for schema in spec.schemas()]
        others = [await self.plan(s, True) for s in (spec.other_schemas() if spec.tools else ())]
        if plans or others:
            plans = await asyncio.to_thread(_fitted, plans, others, spec.closed, built)
        metrics.compile_seconds.labels(label).observe(time.perf_counter() - began)
        return self._compiled.put(key, Constraint(spec, key, built, plans, self._trackers))


@contextmanager
def naming_tool(name: str) -> Iterator[None]:
    """Say in a refusal which tool it is about."""
    try:
        yield
    except (InvalidConstraint, Unsatisfiable, LimitExceeded) as fault:
        raise type(fault)(f"The tool {name!r}: {fault}", param=fault.param or "tools") from None


def _fitted(
    plans: list[CheckPlan], others: list[CheckPlan], closed: bool, built: Built
) -> list[CheckPlan]:
    """Join the plans with their mask. `others` are those of the schemas that XGrammar lowered."""
    for plan in [*plans, *others] if closed else ():
        plan.refuse_hopeless(closed=True)
    return list(map(CheckPlan.under, plans, built.loose)) or plans
