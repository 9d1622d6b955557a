"""The real search, rollouts, sampler and checks, on any function in the place of vLLM."""

import asyncio
import itertools
from array import array
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from gadserve.answer.choices import Answering, Choice
from gadserve.answer.compiled import CompiledRequest
from gadserve.answer.constraints import Constraints
from gadserve.answer.model import Calls
from gadserve.answer.streaming import Piece
from gadserve.answer.tally import Tally
from gadserve.checks.base import Sources
from gadserve.config import Config
from gadserve.constraint.sandbox import Sandbox
from gadserve.constraint.spec import Built, Spec
from gadserve.constraint.vocabulary import Vocabulary
from gadserve.index.format import Index
from gadserve.judging.base import Judge
from gadserve.languages import resolve
from gadserve.request.options import Defaults, Options
from gadserve.request.parsed import ParsedRequest, Tools
from gadserve.rollout.host import Host
from gadserve.rollout.kinds import Start
from gadserve.rollout.messages import Lesson, Report, RolloutRequest, Supplies
from gadserve.rollout.plan import Layout, Plan, Pooled, pool_size
from gadserve.rollout.settings import Learning, Sampling, Settings, Stopping
from gadserve.sampler.columns import unpack
from gadserve.sampler.core import Sampler
from numpy.typing import NDArray

Logits = Callable[[tuple[int, ...]], NDArray[np.float32]]  # Of the token after these.


class Engine:
    def __init__(self, vocabulary: Vocabulary, model: "type[Model] | None" = None) -> None:
        self._model = model or Model
        self.vocabulary, self.constraints = vocabulary, Constraints(Sandbox(vocabulary))
        self.host = Host(vocabulary)
        self.pool = Pooled(range(pool_size(1)))
        self.sampler = Sampler(pool_size(1), vocabulary.size, torch.device("cpu"), fused=False)
        self.lessons: dict[tuple[str, str | None], list[Lesson]] = defaultdict(list)
        self.keys, self.steps = map(str, itertools.count()), 0

    async def answer(
        self,
        logits: Logits,
        spec: Spec,
        fields: dict[str, Any] | None = None,
        *,
        n: int = 1,
        seed: int | None = None,
        label: str = "offline",
        send: Callable[[int, Piece], None] | None = None,
        prompt: str = "",
        tools: Tools | None = None,
        max_tokens: int = 64,
        scope: str = "",
        stopping: Stopping | None = None,
        drafts: bool = True,
        max_budget: int | None = None,
        judge: Judge | None = None,
        **sampling: Any,
    ) -> list[Choice]:
        """`fields` are our request fields, and `sampling` those of `Sampling`."""
        defaults = Defaults(max_budget=max_budget)
        options = Options.read(fields or {}, defaults)
        language = await resolve(options.language, Config()) if options.language else None
        parsed = ParsedRequest(
            options, Sources(options.context, judge=judge), label, tools, language
        )
        compiled = await CompiledRequest.prepare(parsed, spec, self.constraints)
        settings = Settings(
            compiled.constraint.key,
            max_tokens,
            Sampling(**sampling),
            stopping or Stopping(),
            learning=Learning(scope),
            drafts=drafts,
            live=bool(send),
        )
        model = self._model(self, logits, compiled.constraint.built, settings.max_tokens, prompt)
        model.indexes = compiled.indexes
        answering = Answering(compiled, model, settings, defaults, Tally(label, ""), seed)
        return await answering.choices(n, send)

    async def run(
        self, rollout: RolloutRequest, logits: Logits, supplies: Supplies
    ) -> AsyncGenerator[Report]:
        """Do for one rollout what vLLM's scheduler and workers do."""
        key, tokens, report = next(self.keys), tuple(rollout.start.prefix), None
        self.host.add(key, rollout, array("i"), supplies)
        try:
            while not self.host.ready(key):
                await asyncio.sleep(0.001)
            while not (report and report.ending):
                tokens, report = self._step(key, logits, tokens)
                if report:
                    yield report
        finally:
            self.host.remove(key)

    def plan(self, key: str) -> Plan:
        draft = self.host.running[key].drafts and self.host.draft(key, 0.15)
        return self.host.plan({key: len(draft.tokens) if draft else 0}, self.pool)[0]

    def _step(
        self, key: str, model: Logits, tokens: tuple[int, ...]
    ) -> tuple[tuple[int, ...], Report | None]:
        plan = self.plan(key)
        layout, rows = Layout(plan), plan.rows
        draft, offsets = layout.drafts_N.tolist(), layout.offset_R.tolist()
        prefixes = [(*tokens, *draft[:offset]) for offset in range(len(draft) + 1)]
        self.sampler.upload(plan.uploads)
        logits = torch.from_numpy(np.stack([model(prefix) for prefix in prefixes]))
        result = self.sampler.step(logits, offsets, rows).numpy().tobytes()
        results = unpack(result, rows.numbers()["peek"].tobytes())
        drawn = [int(result.token) for result in dict(zip(offsets, results, strict=True)).values()]
        right = next((i for i, token in enumerate(draft) if drawn[i] != token), len(draft))
        used, report = self.host.absorb(key, right + 1, results)
        self.steps += 1
        return (*tokens, *drawn[:used]), report


@dataclass
class Model:
    """At once the `Model`, its `Thought` and its `Rollouts`: it never reasons."""

    engine: Engine
    logits: Logits
    built: Built
    max_tokens: int
    shown: str = ""  # The text of the prompt.
    thinks: bool = False
    text: str = ""
    spent: int = 0
    indexes: Mapping[str, Index] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.rollouts: Any = self

    async def think(self, seed: int, index: int | None) -> "Model":
        return self

    def spell(self, tokens: list[int]) -> bytes:
        return self.engine.vocabulary.text(tokens)

    def encode(self, text: bytes) -> list[int]:
        return self.engine.vocabulary.encode(text)

    def prompt(self) -> str:
        return self.shown

    async def told(self, turns: list[Calls]) -> None:
        """There is no conversation to go on with."""

    def under(self, built: Built) -> "Model":
        return replace(self, built=built)

    def size(self, token: int) -> int:
        return len(self.spell([token]))

    def teach(self, settings: Settings, lessons: list[Lesson]) -> None:
        self.engine.lessons[settings.grammar, settings.learning.scope] += lessons

    async def run(
        self, settings: Settings, start: Start
    ) -> AsyncGenerator[tuple[Report, Sequence[Any]]]:
        lessons = self.engine.lessons.pop((settings.grammar, settings.learning.scope), [])
        rollout = RolloutRequest(settings, start, lessons, self.built.loading)
        supplies = {key: index.parts() for key, index in self.indexes.items()}
        supplies[settings.grammar] = [self.built.program]
        async with aclosing(self.engine.run(rollout, self.logits, supplies)) as reports:
            async for report in reports:
                yield report, ()
