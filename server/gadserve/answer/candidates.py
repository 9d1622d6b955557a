"""Draw candidates until one passes its checks. A failure is a dead end in the tree."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import asdict, dataclass, field
from operator import attrgetter

from gadserve.answer.tally import Tally
from gadserve.checks.review import Failure, Outcome, Range, Review
from gadserve.errors import ChecksFailed, CutShort
from gadserve.rollout.messages import End, Ending
from gadserve.search import estimates
from gadserve.search.search import Search
from gadserve.search.tree import Node

_offset = attrgetter("offset")
# Beside `retries`: regenerations for keywords that the mask cannot enforce, and for repeats.
_FREE_ATTEMPTS = 24
_IMPLAUSIBLE = math.log(4)


@dataclass
class Candidate:
    """The settled part of one draw."""

    nodes: list[Node] = field(default_factory=list)
    text: bytes = b""
    outcome: Outcome = field(default_factory=Outcome)

    @property
    def ending(self) -> Ending | None:
        return self.nodes[-1].ending if self.nodes else None

    def within(self, start: int, end: int) -> list[Node]:
        """Return the tokens that overlap a range of bytes."""
        first = bisect_right(self.nodes, start, key=_offset)
        return self.nodes[first : bisect_left(self.nodes, end, key=_offset) + 1]


@dataclass
class Attempts:
    """`send` gets each token as soon as nothing can take it back. None is no stream."""

    search: Search
    review: Callable[[], Review]
    spell: Callable[[list[int]], bytes]
    tally: Tally
    retries: int
    send: Callable[[list[Node]], None] | None = None
    count: int = 0
    sent: int = 0
    filtered: bool = False  # A repair had to be plausible, so the draw is not the posterior's.
    _failed: dict[tuple[str, str], tuple[float, Failure]] = field(default_factory=dict)

    async def run(self) -> Candidate:
        root, seen, charged = self.search.tree.root, set[bytes](), 0
        last: Candidate | None = None
        while True:
            self.count += 1
            try:
                candidate = await self._draw(root)
            except ChecksFailed:  # Nothing is left to try.
                if last is None:
                    raise
                self.count -= 1
                raise self._error(last) from None
            outcome, last = candidate.outcome, candidate
            self.tally.candidate(outcome, self.count, estimates.unaided(candidate.nodes[-1]))
            if not outcome.failures:
                return candidate
            reopen = min(failure.reopen for failure in outcome.failures)
            dead = min(failure.dead for failure in outcome.failures)
            written = b"".join(candidate.text[reopen:dead].split())
            repeat = self.search.tree.greedy and written in seen
            doubt = None if self.search.exact else outcome.failures[0].doubt
            # While the budget lasts, a wrong name is the search's dead end and costs no retry.
            searching = doubt and self.retries and self.search.revises(candidate.nodes[-1])
            charged += outcome.well_formed and not (repeat or searching)
            seen.add(written)
            closed = candidate.ending and candidate.ending.kind != End.STOP
            exhausted = charged > self.retries or self.count - charged > _FREE_ATTEMPTS
            if closed or exhausted or any(failure.fatal for failure in outcome.failures):
                raise self._error(candidate)
            nodes = candidate.nodes
            end = nodes[-1].first_to_reach(dead)
            self.search.tree.rule_out(end)
            if doubt:
                self.search.tree.mark_down(end, doubt)
            depth = 0 if self.search.exact else bisect_right(nodes, reopen, key=_offset)
            root = end.back_to(max(min(depth, end.depth - 1), self.sent))

    async def _draw(self, root: Node) -> Candidate:
        """Return a whole candidate, or the start of one that has failed already."""
        candidate, review, tip = Candidate(), self.review(), self.search.tree.root
        async with aclosing(self.search.draw(root)) as settled:
            async for node in settled:
                if node.depth <= tip.depth:  # The search has backed out of a dead end.
                    if node.depth < self.sent:
                        raise ChecksFailed(
                            "The text that was sent cannot be completed.", violations=[]
                        )
                    candidate, review, tip = Candidate(), self.review(), self.search.tree.root
                new, tip = node.lineage(tip), node
                candidate.nodes += new
                tokens = [each.step.token for each in new]
                if ending := node.ending:
                    tokens[-1:] = ending.closing if ending.kind == End.CLOSED else tokens[-1:]
                    candidate.text = (candidate.text + self.spell(tokens))[: ending.keep]
                    self._refuse_if_cut_short(candidate, ending)
                else:
                    candidate.text += self.spell(tokens)
                if ending or self.search.settings.live:
                    candidate.outcome = await review(candidate.text, final=ending is not None)
                    self._refuse_implausible_repairs(candidate)
                    if ending or candidate.outcome.failures:
                        break
                    self._release(candidate)
        return candidate

    def _refuse_if_cut_short(self, candidate: Candidate, ending: Ending) -> None:
        settings = self.search.settings
        # Prose that has begun no call or tag may stop anywhere.
        harmless = settings.guard or all(node.step.prose for node in candidate.nodes)
        if ending.kind == End.LENGTH and not (ending.complete and harmless):
            self.tally.cut_short(self.count)
            raise CutShort(
                f"max_tokens ran out after {settings.max_tokens} tokens, before the answer was "
                "whole. Raise it.",
                param="max_tokens",
                candidate=candidate.text.decode(errors="replace"),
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

    def _likelihood(self, candidate: Candidate, ranges: list[Range]) -> float:
        steps = {node: node.step for span in ranges for node in candidate.within(*span)}.values()
        return sum(step.score - (0 if self.search.tree.greedy else step.kept) for step in steps)

    def _release(self, candidate: Candidate) -> None:
        if self.send is None:
            return
        nodes, count = candidate.nodes, self.sent
        stops = max((len(stop.encode()) for stop in self.search.settings.stop), default=0)
        leading = not count or nodes[count - 1].step.prose
        while count < len(nodes) and nodes[count].offset <= len(candidate.text) - stops:
            leading = leading and nodes[count].step.prose
            if not leading and nodes[count].offset > candidate.outcome.hold:
                break
            count += 1
        if count > self.sent:
            self.send(nodes[self.sent : count])
            self.sent = count

    def _error(self, candidate: Candidate) -> ChecksFailed:
        violations = candidate.outcome.violations
        first, ending = violations[0], candidate.ending
        closed = " max_tokens ran out: raise it." if ending and ending.kind != End.STOP else ""
        return ChecksFailed(
            f"The answer failed the check {first.check!r} at {first.path or '/'} in "
            f"{self.count} attempt(s). {first.message}{closed}",
            violations=[asdict(violation) for violation in violations],
            candidate=candidate.text.decode(errors="replace"),
            attempts=self.count,
        )
