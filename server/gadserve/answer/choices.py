"""The way of a constrained request: think, search, check, vote, report."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import asdict, dataclass, field
from random import Random
from typing import Any, TypeVar

from msgspec.structs import replace

from gadserve.answer import prefill
from gadserve.answer.attempts import Attempts
from gadserve.answer.candidate import Candidate
from gadserve.answer.changes import Changes, value_at
from gadserve.answer.model import Calls, Model, Thought
from gadserve.answer.options import Defaults
from gadserve.answer.policy import Policy
from gadserve.answer.probabilities import probabilities, require_options
from gadserve.answer.tally import Tally
from gadserve.answer.task import Task
from gadserve.checks.base import comparable
from gadserve.checks.review import Outcome
from gadserve.errors import TooFewTokens, Unanswered
from gadserve.rollout.messages import Settings
from gadserve.search import estimates
from gadserve.search.search import Search, Spent
from gadserve.search.tree import Node

T = TypeVar("T")


# Prose may end in the first letters of a call's tag, which a model that is told does not finish.
_LONGEST_TRIGGER = 32


@dataclass
class Choice:
    candidate: Candidate
    changes: Changes
    thought: Thought
    attempts: int
    exact: bool
    sent: int  # How many of its tokens were streamed already.
    report: dict[str, Any] = field(default_factory=dict)


def verification(
    outcome: Outcome, attempts: int, changes: Changes, filled: list[str], warnings: list[str]
) -> dict[str, Any]:
    return {
        "attempts": attempts,
        "violations": [asdict(violation) for violation in outcome.violations],
        "dropped": [asdict(violation) for violation in outcome.dropped],
        "spans": outcome.spans,
        "overruled": list(changes.meant),
        "meant": changes.meant,
        "repairs": changes.repairs,
        "filled": filled,
        "warnings": warnings,
    }


def _refused_arguments(turns: list[Calls]) -> list[dict[str, Any]]:
    """Return the repairs for the calls that the model was told of."""
    return [
        violation | {"was": value_at(call["arguments"], violation["path"])}
        for calls in turns
        for call in calls
        for violation in call["violations"]
    ]


async def together(jobs: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, but the first error ends the others."""
    if len(jobs := list(jobs)) == 1:
        return [await jobs[0]]
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


class Answering:
    """Answers one request. `settings` holds its sampling parameters."""

    def __init__(
        self,
        task: Task,
        model: Model,
        settings: Settings,
        defaults: Defaults,
        tally: Tally,
        seed: int | None,
    ) -> None:
        self._task, self._model, self._tally, self._random = task, model, tally, Random(seed)
        self._alignment = alignment = task.ask.options.alignment
        if (fewest := task.constraint.built.fewest_tokens) > settings.max_tokens:
            raise TooFewTokens(
                f"The shortest valid answer needs {fewest} tokens, but max_tokens leaves "
                f"{settings.max_tokens}. Raise it.",
                param="max_tokens",
            )
        if alignment.probabilities:
            require_options(task)
        self._policy = Policy.of(task, settings, defaults, seeded=seed is not None)
        self._turn = asyncio.Lock() if self._policy.shares_tree and not model.thinks else None
        self._shared: Search | None = None

    async def choices(
        self, count: int, send: Callable[[int, list[Node]], None] | None
    ) -> list[Choice]:
        seeds = [self._random.getrandbits(63) for _ in range(count)]
        return await together(self._choice(i, Random(seed), send) for i, seed in enumerate(seeds))

    async def _choice(
        self, index: int, random: Random, send: Callable[[int, list[Node]], None] | None
    ) -> Choice:
        votes, spent = self._alignment.votes, Spent()
        stream = (lambda nodes: send(index, nodes)) if send and votes == 1 else None
        seeds = [random.getrandbits(63) for _ in range(votes)]
        drawn = await together(self._turns(seed, index, stream, spent) for seed in seeds)
        passed = [each for each in drawn if isinstance(each, Choice)]
        if not passed:
            error = drawn[0]
            assert isinstance(error, Unanswered)
            error.details["alignment"] = {"rollouts": spent.rollouts, "tokens": spent.tokens}
            raise error
        ballots = Counter(comparable(each.candidate.outcome.data) for each in passed)
        choice = max(passed, key=lambda each: ballots[comparable(each.candidate.outcome.data)])
        choice.exact &= votes == 1
        await self._report(choice, random, spent)
        return choice

    async def _turns(
        self, seed: int, index: int, send: Callable[[list[Node]], None] | None, spent: Spent
    ) -> Choice | Unanswered:
        """Draw an answer. With `on_bad_call: tell`, the model hears of a refusal and goes on."""
        model, turns, attempts = self._model, list[Calls](), 0
        while True:
            drawn = await self._draw(model, seed + len(turns), index, send, spent, attempts)
            if isinstance(drawn, Choice):
                drawn.changes.repairs[:0] = _refused_arguments(turns)
                return drawn
            calls, attempts = drawn.details.get("calls"), drawn.details.get("attempts", 0)
            if not (calls and self._policy.tells and len(turns) < self._policy.retries):
                return drawn
            turns.append(calls)
            if (told := await self._model.told(turns)) is None:
                return drawn
            model = told

    async def _draw(
        self,
        model: Model,
        seed: int,
        index: int,
        send: Callable[[list[Node]], None] | None,
        spent: Spent,
        earlier_attempts: int,
    ) -> Choice | Unanswered:
        policy, turn = self._policy, self._turn if model is self._model else None
        thought = await model.think(seed, index if send else None)
        spent.tokens += thought.spent
        settings = replace(policy.settings, max_tokens=thought.max_tokens)
        async with turn or asyncio.Lock():
            doubt = self._doubt if self._task.ask.language and not policy.exact else None
            search = (turn and self._shared) or Search(
                thought.rollouts, settings, Random(seed), policy.budget, policy.exact, doubt
            )
            self._shared = search if turn else self._shared
            search.next_draw()
            attempts = Attempts(
                *(self._task, model, thought.text, search, self._tally, policy.retries, send),
                lag=_LONGEST_TRIGGER if policy.tells else 0,
                count=earlier_attempts,
                sent=len(settings.prefill),
            )
            try:
                candidate, changes = await attempts.run()
                prefill.keep(candidate, self._task.ask.prefill)
            except Unanswered as error:
                return error
            finally:
                spent.add(search.spent)
                if settings.beta and self._alignment.learn:
                    model.teach(settings, search.lessons())
            proven = policy.exact or (policy.provable and not search.gave_up)
        changed = attempts.filtered or candidate.outcome.dropped or candidate.edits
        exact = proven and candidate.is_whole and not changed and model is self._model
        return Choice(candidate, changes, thought, attempts.count, exact, attempts.sent)

    def _doubt(self, tokens: list[int]) -> int | None:
        return self._task.doubt(self._model.spell(tokens))

    async def _report(self, choice: Choice, random: Random, spent: Spent) -> None:
        candidate, outcome = choice.candidate, choice.candidate.outcome
        warnings, shares, searches = self._task.warnings(outcome.spans), None, []

        def new_search() -> Search:
            settings = replace(self._policy.scoring, max_tokens=choice.thought.max_tokens)
            seeded = Random(random.getrandbits(63))
            searches.append(
                Search(
                    choice.thought.rollouts, settings, seeded, self._policy.scoring_budget, False
                )
            )
            return searches[-1]

        if self._alignment.probabilities:
            shares, more = await probabilities(self._task, candidate, new_search, self._model.spell)
            warnings += more
            for search in searches:
                spent.add(search.spent)
        log_mass = estimates.log_mass(candidate.nodes[-1])
        choice.report = {
            "verification": verification(
                outcome, choice.attempts, choice.changes, candidate.filled, warnings
            ),
            "alignment": {
                "exact": choice.exact,
                "rollouts": spent.rollouts,
                "tokens": spent.tokens,
                "recomputed": spent.recomputed,
                "log_mass": min(log_mass, 0.0),
                "probabilities": shares,
            },
        }
        self._tally.answer(outcome, choice.exact)
        extra = spent.tokens - len(candidate.nodes) - choice.thought.spent
        self._tally.search(extra, spent.mask_seconds / max(spent.tokens, 1), log_mass)
        if not candidate.is_whole:
            self._tally.outcome = "length"
