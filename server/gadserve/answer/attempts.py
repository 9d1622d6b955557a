"""Draw candidates until one passes its checks. A failure is a dead end in the tree."""

from bisect import bisect_right
from contextlib import aclosing
from dataclasses import dataclass, field

from gadserve.answer import refusals
from gadserve.answer.candidate import Candidate
from gadserve.answer.changes import Changes, History
from gadserve.answer.compiled import CompiledRequest
from gadserve.answer.findings import changes_of, failures_of
from gadserve.answer.inspection import Inspection
from gadserve.answer.model import Model
from gadserve.answer.plausibility import Plausibility
from gadserve.answer.programs import Repairs
from gadserve.answer.streaming import Stream
from gadserve.answer.tally import Tally
from gadserve.conflict.probe import Prober
from gadserve.errors import ChecksFailed
from gadserve.rollout.messages import End, Ending
from gadserve.search import estimates
from gadserve.search.errors import NoValidText, OutOfBudget
from gadserve.search.search import Search
from gadserve.search.tree import Node, offset_of

# Beside `retries`: regenerations for keywords that the mask cannot enforce, and for repeats.
_FREE_ATTEMPTS = 24
_TOKENS_A_LOOK = 16  # So often, an unfinished program is compared with the one meant.


@dataclass
class Attempts:
    """The attempts at one answer."""

    request: CompiledRequest
    model: Model
    thought: str  # What vLLM's parser will see before the answer.
    search: Search
    tally: Tally
    retries: int
    stream: Stream
    count: int = 0
    _failed_texts: set[bytes] = field(default_factory=set)
    _charged: int = 0  # The failures that count against `retries`.
    _rejected: list[Candidate] = field(default_factory=list)  # Those that truly failed a check.

    def __post_init__(self) -> None:
        self._prober = Prober(self.search, self.request.relaxed, self.model.spell)
        self._history = History(self.request, self.thought, self.search.tree.greedy)
        self._plausibility = Plausibility(self.search.tree.greedy)
        self._repairs, parsed = None, self.request.parsed
        if parsed.language:
            self._repairs = Repairs(
                parsed.language,
                self._prober,
                self.model.prompt,
                parsed.options.checks,
                self._rejected,
            )

    @property
    def filtered(self) -> bool:
        """Whether a repair had to be plausible, so that the draw is not the posterior's."""
        return self._plausibility.has_judged or bool(self._repairs and self._repairs.has_judged)

    async def run(self) -> tuple[Candidate, Changes]:
        """Return the answer, and how it differs from what the model first wrote."""
        answer = await self._first_to_pass()
        if earlier := self._history.swapped_in(answer):
            raise self._error(earlier)
        if not answer.answer.startswith(self.stream.text or b""):
            raise refusals.sent_in_vain(answer, self.count)
        if answer.edits:
            self._refuse_if_too_long(answer)
        if self._repairs:
            changes = await self._repairs.changes(answer, self.count)
        else:
            changes = self._history.changes(answer)
        changed = changes_of(self.request, changes, answer.text, self.thought)
        self.tally.fields(changed, answer.text, self.count)
        return answer, changes

    async def _first_to_pass(self) -> Candidate:
        root = self.search.tree.root
        while True:
            candidate = await self._next_candidate(root)
            outcome, leaf = candidate.outcome, candidate.nodes[-1]
            self.tally.candidate(outcome, self.count, estimates.unaided(leaf))
            failed = failures_of(self.request, outcome, candidate.text, self.thought)
            self.tally.fields(failed, candidate.text, self.count)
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
            raise refusals.budget_exhausted(self.search.budget) from None
        except NoValidText:
            if not self._rejected:
                raise refusals.no_valid_text() from None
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
        exhausted |= self.search.is_capped(candidate.nodes[-1])
        was_sent = dead_end.depth <= self.stream.sent
        is_fatal = any(failure.fatal for failure in candidate.outcome.failures)
        return not (ran_out_of_tokens or exhausted or was_sent or is_fatal)

    def _restart(self, candidate: Candidate, start: int, dead_end: Node) -> Node:
        """Return where to draw again from, so that the text from byte `start` on can change."""
        kept = 0 if self.search.exact else bisect_right(candidate.nodes, start, key=offset_of)
        return dead_end.back_to(max(min(kept, dead_end.depth - 1), self.stream.sent))

    async def _draw(self, root: Node) -> Candidate:
        """Return a whole candidate, or the start of one that has failed already."""
        inspection, tip = self._inspection(), self.search.tree.root
        async with aclosing(self.search.draw(root)) as settled:
            async for node in settled:
                if node.depth <= tip.depth:  # The search has backed out of a dead end.
                    if node.depth < self.stream.sent:
                        raise NoValidText
                    inspection, tip = self._inspection(), self.search.tree.root
                candidate, ending = inspection.candidate, node.ending
                self._extend(candidate, node.lineage(tip))
                if self._repairs and _may_run_on(tip, node):
                    await self._repairs.refuse_if_run_on(candidate, self.count + 1)
                if ending:
                    self._refuse_if_cut_short(candidate, ending)
                tip = node
                if ending or self.search.settings.live:
                    await inspection(self.stream.sent_bytes(candidate))
                    self._plausibility.judge(candidate)
                    if ending or candidate.outcome.failures:
                        break
                    if self.stream.send:
                        self.stream.release(candidate, inspection.hold())
        return inspection.candidate

    def _inspection(self) -> Inspection:
        return Inspection(self.request, self.model, self.thought, self._prober)

    def _extend(self, candidate: Candidate, nodes: list[Node]) -> None:
        candidate.nodes += nodes
        tokens, ending = [node.step.token for node in nodes], candidate.ending
        if ending and ending.kind == End.CLOSED:
            tokens[-1:] = ending.closing
        candidate.drawn += self.model.spell(tokens)
        if ending:
            candidate.drawn = candidate.drawn[: ending.keep]

    def _refuse_if_too_long(self, answer: Candidate) -> None:
        if answer.token_count(self.model.encode) > self.search.settings.max_tokens:
            raise refusals.cut_short(answer.text, self.search.settings)

    def _refuse_if_cut_short(self, candidate: Candidate, ending: Ending) -> None:
        if ending.kind != End.LENGTH:
            return
        settings, header = self.search.settings, self.stream.prose_header
        # Prose that has begun no call or tag may stop anywhere.
        is_prose = all(candidate.is_prose(node, header) for node in candidate.nodes)
        if not (ending.complete and (settings.stopping.guard or is_prose)):
            self.tally.cut_short(self.count + 1)
            raise refusals.cut_short(candidate.drawn, settings)

    def _error(self, candidate: Candidate) -> ChecksFailed:
        tools = self.request.parsed.tools
        return refusals.checks_failed(candidate, self.count, tools, self.thought)


def _may_run_on(before: Node, tip: Node) -> bool:
    """Whether it is time to look at a text that has grown to `tip` and is not whole."""
    if tip.ending:
        return tip.ending.kind == End.LENGTH
    return tip.depth // _TOKENS_A_LOOK > before.depth // _TOKENS_A_LOOK
