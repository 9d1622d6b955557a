"""Turn one draw into the text that the client would receive, and judge that text."""

import asyncio
import math
from dataclasses import dataclass, field, replace
from itertools import islice

from gadserve.answer import guard
from gadserve.answer.candidate import Candidate
from gadserve.answer.cited import Cited
from gadserve.answer.citing import Citing
from gadserve.answer.compiled import CompiledRequest
from gadserve.answer.model import Model
from gadserve.answer.streaming import Sent
from gadserve.checks.base import shown
from gadserve.checks.review import Outcome
from gadserve.conflict.audit import Audit, Bend, unsettled
from gadserve.conflict.demands import Demands
from gadserve.conflict.edits import Edit, encode
from gadserve.conflict.probe import Prober
from gadserve.conflict.verdicts import Verdict
from gadserve.constraint.json.document import Document
from gadserve.constraint.json.schema import pointer
from gadserve.meaning.spelling import respellings
from gadserve.rollout.messages import End
from gadserve.violations import Violation

_MOST_RESPELLINGS = 12  # Each runs the checks of the whole call.


@dataclass
class Inspection:
    """Call it on ever longer prefixes of one draw. vLLM's parser will see `thought` before it."""

    request: CompiledRequest
    model: Model
    thought: str
    prober: Prober
    candidate: Candidate = field(default_factory=Candidate)

    def __post_init__(self) -> None:
        request = self.request
        self._review = request.review(self.thought)
        sources, constraint = request.parsed.sources, request.constraint
        self._audit = Audit(
            self.prober, self.model.prompt, sources, constraint.start, constraint.slots
        )
        self._document = Document()  # The drawn text, where it is one JSON document.
        self._closing: list[Edit] = []
        self._audited: list[Bend] = []
        self._cited = None
        if request.document and request.document.citing:
            self._cited = Cited(Citing(request.document, sources), self._audit.admits)
        self._lossy, self._looked_at = False, 0

    async def __call__(self, sent: Sent) -> None:
        """Bring the candidate's text and outcome up to date."""
        candidate, ending = self.candidate, self.candidate.ending
        if ending and ending.kind == End.CLOSED:
            self._close(sent.in_all)
        await self._find_bends(final=ending is not None)
        candidate.bends = list(self._audited)
        if self._cited:
            candidate.bends = await self._cited.bends(candidate.drawn, self._audited, self._closing)
        for bend in candidate.bends:
            _stand_by_what_was_sent(bend.verdict, sent.as_drawn)
        await self._update_outcome()
        while ending and not candidate.outcome.failures and self._shorten_a_quote(sent.in_all):
            await self._update_outcome()

    async def _update_outcome(self) -> None:
        candidate, ending = self.candidate, self.candidate.ending
        outcome = await self._judge(final=ending is not None)
        if ending and self.request.parsed.tools:
            outcome = await self._without_swaps(outcome)
        if any(bend.verdict.refused for bend in candidate.bends):
            outcome.failures = [replace(failure, fatal=True) for failure in outcome.failures]
        candidate.outcome = outcome.moved(candidate.drawn_offset) if candidate.edits else outcome

    def hold(self) -> float:
        """Return from which byte on the drawn text may yet be taken back."""
        candidate, plan = self.candidate, self.request.document
        starts = (edit.start for edit in candidate.edits)
        holds = [candidate.outcome.hold, *(at for at in starts if at >= candidate.outcome.settled)]
        if plan:
            document = self._document.feed(candidate.drawn)
            holds.append(unsettled(plan, document, len(candidate.drawn)))
            if self.prober.search.settings.stopping.guard:
                holds.append(guard.unfinished_member(document, candidate.drawn) or math.inf)
        return min(holds)

    def _close(self, sent: int) -> None:
        candidate, constraint = self.candidate, self.request.constraint
        if not constraint.plans:
            candidate.filled = [""]
            return

        def fits(edit: Edit) -> bool:
            shortened = replace(candidate, edits=[edit], outcome=Outcome())
            count = shortened.token_count(self.model.encode)
            return count <= self.prober.search.settings.max_tokens

        written = candidate.nodes[-2].offset if len(candidate.nodes) > 1 else 0
        edit, candidate.filled = guard.best_closing(
            constraint.start(), candidate.drawn, written, sent, fits
        )
        self._closing = [edit] if edit else []

    def _shorten_a_quote(self, sent: int) -> bool:
        """A snapped quote may be longer than the one drawn, and so run past `max_tokens`."""
        candidate, settings = self.candidate, self.prober.search.settings
        snapped = [
            bend for bend in candidate.bends if bend.verdict.span and bend.value.start >= sent
        ]
        if not (snapped and settings.stopping.guard):
            return False
        if (excess := candidate.token_count(self.model.encode) - settings.max_tokens) <= 0:
            return False
        _, value, _, verdict = max(snapped, key=lambda bend: len(bend.verdict.span or ""))
        whole = verdict.span or ""
        verdict.span = guard.without_last_words(whole, excess, self.model.encode)
        if verdict.span == whole:
            return False
        verdict.edits[0] = Edit.of(value, verdict.span)
        candidate.filled = list(dict.fromkeys([*candidate.filled, pointer(value.path)]))
        return True

    async def _find_bends(self, final: bool) -> None:
        candidate, request, audit = self.candidate, self.request, self._audit
        self._lossy = self._lossy or audit.is_needed(candidate.nodes[self._looked_at :])
        self._looked_at = len(candidate.nodes)
        if not (self._lossy and request.may_conflict):
            return
        if request.document:
            offset = self._document.offset
            root = self._document.feed(candidate.drawn, final=final).root
            if root and (final or self._document.offset > offset):
                await audit.examine(0, request.document, root, candidate.nodes, candidate.drawn)
        elif final:
            for index, (plan, root, located) in enumerate(
                request.documents(candidate.drawn, self.thought)
            ):
                if plan and root and located:
                    await audit.examine(index, plan, root, candidate.nodes, candidate.drawn)
        end = min((edit.start for edit in self._closing), default=math.inf)
        self._audited = [bend for bend in audit.bends if (bend.value.end or 0) <= end]

    async def _judge(self, final: bool) -> Outcome:
        candidate, before = self.candidate, self.candidate.edits
        edits = (edit for bend in candidate.bends for edit in bend.verdict.edits)
        changes = (e for e in edits if e.data != candidate.drawn[e.start : e.end])
        candidate.edit([*changes, *self._closing])
        if candidate.edits != before:
            self._review = self.request.review(self.thought)
        return await self._review(candidate.text, final=final)

    async def _without_swaps(self, outcome: Outcome) -> Outcome:
        """An argument that fails may be spelt another way, and is never drawn again."""
        candidate = self.candidate
        for failure in list(outcome.failures):
            plan, value, located = self.request.subject(candidate.text, self.thought, failure)
            if failure.fatal or not (plan and value) or isinstance(value.data, list | dict):
                continue
            demands = Demands.at(plan, value.path)
            if not demands.refuses or demands.droppable:
                continue
            if located and isinstance(value.data, str) and demands.enforce is None:
                place = [candidate.drawn_offset(at or 0) for at in (value.start, value.end)]
                for spelling in await asyncio.to_thread(_usual_spellings, value.data):
                    reason = f"{failure.message} {shown(spelling)} stands for it."
                    edit = Edit(place[0], place[1], encode(spelling))
                    verdict = Verdict([edit], repair=(failure.check, reason))
                    candidate.bends.append(Bend(failure.document, value, value.data, verdict))
                    respelt = await self._judge(final=True)
                    if not any(_same_place(failure, other) for other in respelt.failures):
                        return await self._without_swaps(respelt)
                    candidate.bends.pop()
                outcome = await self._judge(final=True)
            outcome.failures = [replace(each, fatal=True) for each in outcome.failures]
            break
        return outcome


def _stand_by_what_was_sent(verdict: Verdict, sent: int) -> None:
    """A value that a stream has begun can no longer be put right, only flagged or refused."""
    if not verdict.refused and any(edit.start < sent for edit in verdict.edits):
        verdict.edits, verdict.overruled, verdict.repair, verdict.span = [], True, None, None


def _usual_spellings(text: str) -> list[object]:
    return list(islice(respellings(text), _MOST_RESPELLINGS))


def _same_place(one: Violation, other: Violation) -> bool:
    """A fault against the schema hides every other, so it may be that the place still fails."""
    same = (one.document, one.path) == (other.document, other.path)
    return same or (other.check == "schema" and one.check != "schema")
