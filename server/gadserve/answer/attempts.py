"""Draw candidates until one passes its checks. A failure is a dead end in the tree."""

import math
from bisect import bisect_right
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import asdict, dataclass, field
from typing import Any

from gadserve.answer.candidate import Candidate
from gadserve.answer.changes import Changes, History
from gadserve.answer.inspection import Inspection
from gadserve.answer.model import Calls, Model
from gadserve.answer.tally import Tally
from gadserve.answer.task import Task
from gadserve.checks.review import Failure, Range, Violation
from gadserve.conflict import programs
from gadserve.conflict.probe import Prober
from gadserve.errors import ChecksFailed, CutShort
from gadserve.languages import Language
from gadserve.rollout.messages import End, Ending
from gadserve.search import estimates
from gadserve.search.search import Search
from gadserve.search.tree import Node

# Beside `retries`: regenerations for keywords that the mask cannot enforce, and for repeats.
_FREE_ATTEMPTS = 24
_IMPLAUSIBLE = math.log(4)


@dataclass
class Attempts:
    """`send` gets each token as soon as nothing can take it back. None is no stream."""

    task: Task
    model: Model
    thought: str  # What vLLM's parser will see before the answer.
    search: Search
    tally: Tally
    retries: int
    send: Callable[[list[Node]], None] | None = None
    lag: int = 0  # A stream stays this many bytes behind the draw.
    count: int = 0
    sent: int = 0
    filtered: bool = False  # A repair had to be plausible, so the draw is not the posterior's.
    _failed: dict[tuple[str, str], tuple[float, Failure]] = field(default_factory=dict)
    _rejected: list[Candidate] = field(default_factory=list)  # Those that truly failed a check.

    def __post_init__(self) -> None:
        self._prober = Prober(self.search, self.task.relaxed, self.model.spell)
        self._history = History(self.task, self.thought, self.search.tree.greedy)

    async def run(self) -> tuple[Candidate, Changes]:
        """Return the answer, and how it differs from what the model first wrote."""
        answer = await self._first_to_pass()
        if earlier := self._history.swapped_in(answer):
            raise self._error(earlier)
        if answer.edits:
            self._refuse_if_too_long(answer)
        if language := self.task.ask.language:
            return answer, await self._program_changes(answer, language)
        return answer, self._history.changes(answer)

    async def _first_to_pass(self) -> Candidate:
        root, seen, charged = self.search.tree.root, set[bytes](), 0
        while True:
            self.count += 1
            try:
                candidate = await self._draw(root)
            except ChecksFailed:  # Nothing is left to try.
                if not self._rejected:
                    raise
                self.count -= 1
                raise self._error(self._rejected[-1]) from None
            outcome = candidate.outcome
            self.tally.candidate(outcome, self.count, estimates.unaided(candidate.nodes[-1]))
            if not outcome.failures:
                return candidate
            if len(outcome.failures) > len(candidate.implausible):
                self._rejected.append(candidate)
            reopen = min(failure.reopen for failure in outcome.failures)
            dead = min(failure.dead for failure in outcome.failures)
            written = b"".join(candidate.drawn[reopen:dead].split())
            repeat = self.search.tree.greedy and written in seen
            doubt = None if self.search.exact else outcome.failures[0].doubt
            # While the budget lasts, a wrong name is the search's dead end and costs no retry.
            searching = doubt and self.retries and self.search.revises(candidate.nodes[-1])
            charged += outcome.well_formed and not (repeat or searching)
            seen.add(written)
            closed = candidate.ending and candidate.ending.kind != End.STOP
            exhausted = charged > self.retries or self.count - charged > _FREE_ATTEMPTS
            nodes = candidate.nodes
            end = nodes[-1].first_to_reach(dead)
            fatal = end.depth <= self.sent or any(failure.fatal for failure in outcome.failures)
            if closed or exhausted or fatal:
                raise self._error(self._rejected[-1])
            self._history.add(candidate)
            self.search.tree.rule_out(end)
            if doubt:
                self.search.tree.mark_down(end, doubt)
            depth = 0 if self.search.exact else bisect_right(nodes, reopen, key=lambda n: n.offset)
            root = end.back_to(max(min(depth, end.depth - 1), self.sent))

    async def _draw(self, root: Node) -> Candidate:
        """Return a whole candidate, or the start of one that has failed already."""
        inspection, tip = self._inspection(), self.search.tree.root
        async with aclosing(self.search.draw(root)) as settled:
            async for node in settled:
                if node.depth <= tip.depth:  # The search has backed out of a dead end.
                    if node.depth < self.sent:
                        raise ChecksFailed(
                            "The text that was sent cannot be completed.", violations=[]
                        )
                    inspection, tip = self._inspection(), self.search.tree.root
                candidate, ending = inspection.candidate, node.ending
                self._extend(candidate, node.lineage(tip))
                tip = node
                if ending or self.search.settings.live:
                    await inspection(candidate.nodes[self.sent - 1].offset if self.sent else 0)
                    self._refuse_implausible_repairs(candidate)
                    if ending or candidate.outcome.failures:
                        break
                    self._release(inspection)
        return inspection.candidate

    def _inspection(self) -> Inspection:
        return Inspection(self.task, self.model, self.thought, self._prober)

    def _extend(self, candidate: Candidate, nodes: list[Node]) -> None:
        candidate.nodes += nodes
        tokens, ending = [node.step.token for node in nodes], candidate.ending
        if ending and ending.kind == End.CLOSED:
            tokens[-1:] = ending.closing
        candidate.drawn += self.model.spell(tokens)
        if ending:
            candidate.drawn = candidate.drawn[: ending.keep]
            self._refuse_if_cut_short(candidate, ending)

    async def _program_changes(self, answer: Candidate, language: Language) -> Changes:
        meant = await programs.first_meant(self._prober, language)
        broken = [meant] if meant else []
        for candidate in self._rejected:
            text = candidate.text.decode(errors="replace")
            broken.append(programs.Broken(text, candidate.outcome.violations[0].message))
        if broken:
            self._refuse_another_query(answer.text.decode(errors="replace"), broken, language)
        changes = Changes()
        for text, message in broken:
            changes.repair(Violation("", "language", message), text)
        return changes

    def _refuse_another_query(
        self, answer: str, broken: list[programs.Broken], language: Language
    ) -> None:
        """A query that runs only because it asks something else is worse than an error."""
        prompt = self.model.prompt()
        self.filtered |= bool(language.ddl)
        # At temperature 0 the later ones are what the search made of the first.
        meant = broken[:1] if self.search.tree.greedy else broken
        if any(language.is_plausible_repair(answer, each.text, prompt) for each in meant):
            return
        text, message = meant[0]
        raise ChecksFailed(
            f"The query failed the check 'language', and no small change makes it run. {message}",
            violations=[asdict(Violation("", "language", message))],
            candidate=text,
            attempts=self.count,
        )

    def _refuse_if_too_long(self, answer: Candidate) -> None:
        kept, rest = answer.tokens(self.model.encode)
        if kept + len(rest) > self.search.settings.max_tokens:
            raise self._cut_short(answer.text)

    def _refuse_if_cut_short(self, candidate: Candidate, ending: Ending) -> None:
        settings = self.search.settings
        # Prose that has begun no call or tag may stop anywhere.
        harmless = settings.guard or all(self._is_prose(candidate, n) for n in candidate.nodes)
        if ending.kind == End.LENGTH and not (ending.complete and harmless):
            self.tally.cut_short(self.count)
            raise self._cut_short(candidate.drawn)

    def _cut_short(self, text: bytes) -> CutShort:
        count = self.search.settings.max_tokens - len(self.search.settings.prefill)
        return CutShort(
            f"max_tokens ran out after {count} tokens, before the answer was whole. Raise it.",
            param="max_tokens",
            candidate=text.decode(errors="replace"),
        )

    def _refuse_implausible_repairs(self, candidate: Candidate) -> None:
        """A total that adds up only because a number was bent to fit is worse than an error."""
        outcome = candidate.outcome
        failures = {(f.violation.path, f.violation.check): f for f in outcome.failures}
        for key, ranges in outcome.evidence.items():
            likelihood = self._likelihood(candidate, ranges)
            earlier, failure = self._failed.get(key, (-math.inf, failures.get(key)))
            if key in failures:
                self._failed[key] = (max(likelihood, earlier), failures[key])
            elif failure:
                self.filtered = True
                if likelihood < earlier - _IMPLAUSIBLE:
                    start, end = min(ranges)[0], max(end for _, end in ranges)
                    outcome.failures.append(Failure(failure.violation, start, end))
                    candidate.implausible.append(failure.violation)

    def _likelihood(self, candidate: Candidate, ranges: list[Range]) -> float:
        steps = {node: node.step for span in ranges for node in candidate.within(*span)}.values()
        return sum(step.score - (0 if self.search.tree.greedy else step.kept) for step in steps)

    def _release(self, inspection: Inspection) -> None:
        if self.send is None:
            return
        candidate, hold = inspection.candidate, inspection.hold()
        nodes, count = candidate.nodes, self.sent
        lag = max([self.lag, *(len(stop.encode()) for stop in self.search.settings.stop)])
        leading = not count or self._is_prose(candidate, nodes[count - 1])
        calls = (n.offset for n in nodes[count:] if self.lag and not self._is_prose(candidate, n))
        reach = next(calls, len(candidate.drawn)) - lag
        while count < len(nodes) and nodes[count].offset <= reach:
            leading = leading and self._is_prose(candidate, nodes[count])
            if not leading and nodes[count].offset > hold:
                break
            count += 1
        if count > self.sent:
            self.send(nodes[self.sent : count])
            self.sent = count

    def _is_prose(self, candidate: Candidate, node: Node) -> bool:
        tools = self.task.ask.tools
        return candidate.is_prose(node, tools.prose_header if tools else b"")

    def _error(self, candidate: Candidate) -> ChecksFailed:
        violations = [v for v in candidate.outcome.violations if v not in candidate.implausible]
        first, ending = violations[0], candidate.ending
        closed = " max_tokens ran out: raise it." if ending and ending.kind != End.STOP else ""
        calls: dict[str, Any] = {"calls": self._calls(candidate)} if self.task.ask.tools else {}
        return ChecksFailed(
            f"The answer failed the check {first.check!r} at {first.path or '/'} in "
            f"{self.count} attempt(s). {first.message}{closed}",
            violations=[asdict(violation) for violation in violations],
            candidate=candidate.text.decode(errors="replace"),
            attempts=self.count,
            **calls,
        )

    def _calls(self, candidate: Candidate) -> Calls:
        assert self.task.ask.tools
        made = self.task.ask.tools.parse(self.thought + candidate.text.decode(errors="replace"))
        failures = [
            f for f in candidate.outcome.failures if f.violation not in candidate.implausible
        ]
        return [
            {
                "name": name,
                "arguments": arguments,
                "violations": [asdict(f.violation) for f in failures if f.document == index],
            }
            for index, (name, arguments) in enumerate(made)
        ]
