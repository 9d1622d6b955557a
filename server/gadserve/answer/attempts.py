"""Draw candidates until one passes its checks. A failure is a dead end in the tree."""

import math
from bisect import bisect_right
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from gadserve import tuning
from gadserve.answer.candidate import Candidate
from gadserve.answer.changes import Changes, History
from gadserve.answer.inspection import Inspection
from gadserve.answer.model import Calls, Model
from gadserve.answer.tally import Tally
from gadserve.answer.task import Task
from gadserve.checks.review import Range
from gadserve.conflict import programs
from gadserve.conflict.probe import Prober
from gadserve.errors import BudgetExhausted, ChecksFailed, CutShort
from gadserve.languages import Language
from gadserve.rollout.messages import End, Ending
from gadserve.search import estimates
from gadserve.search.errors import NoValidText, OutOfBudget
from gadserve.search.search import Search
from gadserve.search.tree import Node, offset_of
from gadserve.violations import Violation

# Beside `retries`: regenerations for keywords that the mask cannot enforce, and for repeats.
_FREE_ATTEMPTS = 24
_NO_DRAW = (
    "No exact draw was accepted within {} tokens. Raise alignment.budget, describe the format "
    "in the prompt, or use alignment.mode auto."
)
_NO_TEXT = "No text that the model can write fits the constraint and the sampling settings."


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
    _failed: dict[tuple[str, str], tuple[float, Violation]] = field(default_factory=dict)
    _failed_texts: set[bytes] = field(default_factory=set)
    _charged: int = 0  # The failures that count against `retries`.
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
        root = self.search.tree.root
        while True:
            candidate = await self._next_candidate(root)
            outcome, leaf = candidate.outcome, candidate.nodes[-1]
            self.tally.candidate(outcome, self.count, estimates.unaided(leaf))
            if not outcome.failures:
                return candidate
            if len(outcome.failures) > len(candidate.implausible):
                self._rejected.append(candidate)
            start = min(failure.start for failure in outcome.failures)
            end = min(failure.end for failure in outcome.failures)
            blamed = None if self.search.exact else outcome.failures[0].blamed
            self._charge(candidate, candidate.drawn[start:end], blamed)
            dead_end = leaf.first_to_reach(end)
            if not self._may_draw_again(candidate, dead_end):
                raise self._error(self._rejected[-1])
            self._history.add(candidate)
            self.search.tree.rule_out(dead_end)
            if blamed:
                self.search.tree.mark_down(dead_end, blamed)
            root = self._restart(candidate, start, dead_end)

    async def _next_candidate(self, root: Node) -> Candidate:
        try:
            candidate = await self._draw(root)
        except OutOfBudget:
            raise BudgetExhausted(_NO_DRAW.format(self.search.budget)) from None
        except NoValidText:
            if not self._rejected:
                raise ChecksFailed(_NO_TEXT, violations=[]) from None
            raise self._error(self._rejected[-1]) from None
        self.count += 1
        return candidate

    def _charge(self, candidate: Candidate, failed_text: bytes, blamed: int | None) -> None:
        """Count a failure against `retries`, unless it is one that comes free."""
        written = b"".join(failed_text.split())
        is_repeat = self.search.tree.greedy and written in self._failed_texts
        self._failed_texts.add(written)
        # While the budget lasts, a wrong name is the search's dead end and costs no retry.
        is_searched = blamed and self.retries and self.search.revises(candidate.nodes[-1])
        if candidate.outcome.well_formed and not (is_repeat or is_searched):
            self._charged += 1

    def _may_draw_again(self, candidate: Candidate, dead_end: Node) -> bool:
        ran_out_of_tokens = candidate.ending and candidate.ending.kind != End.STOP
        exhausted = self._charged > self.retries or self.count - self._charged > _FREE_ATTEMPTS
        was_sent = dead_end.depth <= self.sent
        is_fatal = any(failure.fatal for failure in candidate.outcome.failures)
        return not (ran_out_of_tokens or exhausted or was_sent or is_fatal)

    def _restart(self, candidate: Candidate, start: int, dead_end: Node) -> Node:
        """Return where to draw again from, so that the text from byte `start` on can change."""
        kept = 0 if self.search.exact else bisect_right(candidate.nodes, start, key=offset_of)
        return dead_end.back_to(max(min(kept, dead_end.depth - 1), self.sent))

    async def _draw(self, root: Node) -> Candidate:
        """Return a whole candidate, or the start of one that has failed already."""
        inspection, tip = self._inspection(), self.search.tree.root
        async with aclosing(self.search.draw(root)) as settled:
            async for node in settled:
                if node.depth <= tip.depth:  # The search has backed out of a dead end.
                    if node.depth < self.sent:
                        raise NoValidText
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
            broken.append(programs.Broken(text, candidate.outcome.violations[0]))
        if broken:
            self._refuse_another_query(answer.text.decode(errors="replace"), broken, language)
        changes = Changes()
        for text, violation in broken:
            changes.repair(violation, text)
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
        text, violation = meant[0]
        raise ChecksFailed(
            f"The query failed the check 'language', and no small change makes it run. "
            f"{violation.message}",
            violations=[violation.body()],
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
        harmless = settings.stopping.guard or all(self._is_prose(candidate, n) for n in candidate.nodes)
        if ending.kind == End.LENGTH and not (ending.complete and harmless):
            self.tally.cut_short(self.count + 1)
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
        failures = {(f.path, f.check): f for f in outcome.failures}
        for key, ranges in outcome.evidence.items():
            likelihood = self._likelihood(candidate, ranges)
            earlier, failure = self._failed.get(key, (-math.inf, failures.get(key)))
            if key in failures:
                self._failed[key] = (max(likelihood, earlier), failures[key])
            elif failure:
                self.filtered = True
                if likelihood < earlier - tuning.IMPLAUSIBLE_NUMBERS:
                    start, end = min(ranges)[0], max(end for _, end in ranges)
                    outcome.failures.append(
                        Violation(failure.path, failure.check, failure.message, start, end)
                    )
                    candidate.implausible.append(failure)

    def _likelihood(self, candidate: Candidate, ranges: list[Range]) -> float:
        steps = {node: node.step for span in ranges for node in candidate.within(*span)}.values()
        return sum(step.score - (0 if self.search.tree.greedy else step.kept) for step in steps)

    def _release(self, inspection: Inspection) -> None:
        if self.send is None:
            return
        candidate, hold = inspection.candidate, inspection.hold()
        nodes, count = candidate.nodes, self.sent
        lag = max([self.lag, *(len(stop.encode()) for stop in self.search.settings.stopping.strings)])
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
            violations=[violation.body() for violation in violations],
            candidate=candidate.text.decode(errors="replace"),
            attempts=self.count,
            **calls,
        )

    def _calls(self, candidate: Candidate) -> Calls:
        assert self.task.ask.tools
        made = self.task.ask.tools.parse(self.thought + candidate.text.decode(errors="replace"))
        failures = [f for f in candidate.outcome.failures if f not in candidate.implausible]
        return [
            {
                "name": name,
                "arguments": arguments,
                "violations": [f.body() for f in failures if f.document == index],
            }
            for index, (name, arguments) in enumerate(made)
        ]
