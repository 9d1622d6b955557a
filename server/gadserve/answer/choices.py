"""The way of a constrained request: think, search, check, vote, report."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from random import Random
from typing import Any, TypeVar

from msgspec.structs import replace

from gadserve.answer import prefill
from gadserve.answer.attempts import Attempts
from gadserve.answer.candidate import Candidate
from gadserve.answer.changes import Changes
from gadserve.answer.compiled import CompiledRequest
from gadserve.answer.confidence import confidence
from gadserve.answer.model import Calls, Model, Thought
from gadserve.answer.policy import Policy
from gadserve.answer.probabilities import probabilities, require_options
from gadserve.answer.streaming import Piece, Stream
from gadserve.answer.tally import Tally
from gadserve.answer.verification import refused_arguments, verification
from gadserve.checks.base import comparable
from gadserve.errors import TooFewTokens, Unanswered
from gadserve.request.options import Defaults
from gadserve.rollout.settings import Settings
from gadserve.search import estimates
from gadserve.search.search import Search
from gadserve.search.spending import Cap, Spent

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
    sent_text: bytes | None  # All that was streamed, if some of it went as text.
    report: dict[str, Any] = field(default_factory=dict)


async def together(work: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, but the first error ends the others."""
    if len(work := list(work)) == 1:
        return [await work[0]]
    futures = [asyncio.ensure_future(each) for each in work]
    try:
        return await asyncio.gather(*futures)
    finally:
        for future in futures:
            future.cancel()


class Answering:
    """Answers one request. `settings` holds its sampling parameters."""

    def __init__(
        self,
        request: CompiledRequest,
        model: Model,
        settings: Settings,
        defaults: Defaults,
        tally: Tally,
        seed: int | None,
    ) -> None:
        self._request, self._model, self._tally, self._random = request, model, tally, Random(seed)
        self._alignment = alignment = request.parsed.options.alignment
        if (fewest := request.constraint.built.fewest_tokens) > settings.max_tokens:
            raise TooFewTokens(
                f"The shortest valid answer needs {fewest} tokens, but max_tokens leaves "
                f"{settings.max_tokens}. Raise it.",
                param="max_tokens",
            )
        if alignment.probabilities:
            require_options(request)
        self._policy = Policy.of(request, settings, defaults, seeded=seed is not None)
        self._turn = asyncio.Lock() if self._policy.shares_tree and not model.thinks else None
        self._shared: Search | None = None
        self._cap = Cap() if defaults.max_budget is None else Cap(defaults.max_budget)

    async def choices(self, count: int, send: Callable[[int, Piece], None] | None) -> list[Choice]:
        seeds = [self._random.getrandbits(63) for _ in range(count)]
        return await together(self._choice(i, Random(seed), send) for i, seed in enumerate(seeds))

    async def _choice(
        self, index: int, random: Random, send: Callable[[int, Piece], None] | None
    ) -> Choice:
        votes, spent = self._alignment.votes, Spent()
        stream = (lambda piece: send(index, piece)) if send and votes == 1 else None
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
        self, seed: int, index: int, send: Callable[[Piece], None] | None, spent: Spent
    ) -> Choice | Unanswered:
        """Draw an answer. With `on_bad_call: tell`, the model hears of a refusal and goes on."""
        model, turns, attempts = self._model, list[Calls](), 0
        while True:
            drawn = await self._draw(model, seed + len(turns), index, send, spent, attempts)
            if isinstance(drawn, Choice):
                drawn.changes.repairs[:0] = refused_arguments(turns)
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
        send: Callable[[Piece], None] | None,
        spent: Spent,
        earlier_attempts: int,
    ) -> Choice | Unanswered:
        policy, turn = self._policy, self._turn if model is self._model else None
        thought = await model.think(seed, index if send else None)
        spent.tokens += thought.spent
        settings = replace(policy.settings, max_tokens=thought.max_tokens)
        async with turn or asyncio.Lock():
            blame = self._blame if self._request.parsed.language and not policy.exact else None
            search = (turn and self._shared) or Search(
                thought.rollouts,
                settings,
                Random(seed),
                policy.budget,
                policy.exact,
                self._cap,
                blame,
            )
            self._shared = search if turn else self._shared
            search.next_draw()
            stream = self._stream(send)
            attempts = Attempts(
                self._request,
                model,
                thought.text,
                search,
                self._tally,
                policy.retries,
                stream,
                count=earlier_attempts,
            )
            try:
                candidate, changes = await attempts.run()
                prefill.keep(candidate, self._request.parsed.prefill)
            except Unanswered as error:
                return error
            finally:
                spent.add(search.spent)
                if settings.learning.beta and self._alignment.learn:
                    model.teach(settings, search.lessons())
            proven = policy.exact or (policy.provable and not search.gave_up)
        changed = attempts.filtered or candidate.outcome.dropped or candidate.edits
        exact = proven and candidate.is_whole and not changed and model is self._model
        return Choice(candidate, changes, thought, attempts.count, exact, stream.sent, stream.text)

    def _stream(self, send: Callable[[Piece], None] | None) -> Stream:
        settings, tools = self._policy.settings, self._request.parsed.tools
        return Stream(
            send,
            sent=len(settings.prefill),
            stop_bytes=max((len(stop.encode()) for stop in settings.stopping.strings), default=0),
            trigger_bytes=_LONGEST_TRIGGER if self._policy.tells else 0,
            prose_header=tools.prose_header if tools else b"",
        )

    def _blame(self, tokens: list[int]) -> int | None:
        return self._request.blamed_bytes(self._model.spell(tokens))

    async def _report(self, choice: Choice, random: Random, spent: Spent) -> None:
        candidate, outcome = choice.candidate, choice.candidate.outcome
        warnings, shares, searches = self._request.warnings(outcome.spans), None, []
        warnings += dict.fromkeys(outcome.warnings)

        def new_search() -> Search:
            settings = replace(self._policy.scoring, max_tokens=choice.thought.max_tokens)
            seeded = Random(random.getrandbits(63))
            rollouts, budget = choice.thought.rollouts, self._policy.scoring_budget
            searches.append(Search(rollouts, settings, seeded, budget, exact=False, cap=self._cap))
            return searches[-1]

        if self._alignment.probabilities:
            shares, more = await probabilities(
                self._request, candidate, new_search, self._model.spell
            )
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
        if self._alignment.confidence:
            choice.report["alignment"]["confidence"] = await asyncio.to_thread(
                confidence,
                self._request,
                candidate,
                choice.changes,
                choice.thought.text,
                self._model.prompt(),
            )
        self._tally.answer(outcome, choice.exact)
        extra = spent.tokens - len(candidate.nodes) - choice.thought.spent
        self._tally.search(extra, spent.mask_seconds / max(spent.tokens, 1), log_mass)
        if not candidate.is_whole:
            self._tally.outcome = "length"
