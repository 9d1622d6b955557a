"""Send rollouts through vLLM's engine client, and bring their reports back."""

import itertools
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import msgspec
from cachetools import LRUCache
from vllm.sampling_params import RequestOutputKind, SamplingParams

from gadserve.constraint.markup import Markup
from gadserve.constraint.spec import Built
from gadserve.constraint.vocabulary import Vocabulary
from gadserve.errors import Unavailable
from gadserve.hosting.orders import Parcel
from gadserve.index.format import Index
from gadserve.integration.api.generation.deliveries import Deliveries
from gadserve.integration.hooks import around, require
from gadserve.integration.wire import KEY
from gadserve.rollout.kinds import Start
from gadserve.rollout.messages import End, Lesson, Report, RolloutRequest
from gadserve.rollout.settings import Settings

_MOST_UNSENT_LESSONS = 256
# What vLLM applies before our step, or reports after it. We apply the rest ourselves.
_THEIRS = (
    *("logit_bias", "allowed_token_ids", "logprobs", "logprob_token_ids"),
    *("flat_logprobs", "skip_special_tokens"),
)


class Link:
    """One API process's way to the engines."""

    def __init__(self, engine: Any, vocabulary: Vocabulary) -> None:
        self.generate: Callable[..., AsyncGenerator[Any]] = engine.generate
        self.vocabulary = vocabulary
        self.tickets = itertools.count()
        self.inboxes: dict[int, list[bytes]] = {}
        self.deliveries = Deliveries()
        # By engine, grammar and scope: the lessons that wait for a rollout.
        self.lessons: LRUCache[tuple[int | None, str, str | None], list[Lesson]] = LRUCache(256)
        parallel = engine.vllm_config.parallel_config
        local = parallel.local_engines_only
        self._engines = parallel.data_parallel_size_local if local else parallel.data_parallel_size
        self._load: Counter[int | None] = Counter()
        self._turn = itertools.count()
        require("output processor", engine.output_processor)
        around(engine.output_processor, "process_outputs", self._collect)

    @contextmanager
    def engine(self, rank: int | None) -> Iterator[int | None]:
        """Pick the least busy engine, so that a request's rollouts share one prefix cache."""
        if rank is None and self._engines > 1:
            first = next(self._turn)
            ranks = ((first + i) % self._engines for i in range(self._engines))
            rank = min(ranks, key=self._load.__getitem__)
        self._load[rank] += 1
        try:
            yield rank
        finally:
            self._load[rank] -= 1

    def _collect(
        self, process: Callable[..., Any], outputs: list[Any], *args: Any, **kwargs: Any
    ) -> Any:
        """Take reports out here: vLLM keeps only the last one when it merges outputs."""
        for output in outputs if self.inboxes else ():
            if output.kv_transfer_params and KEY in output.kv_transfer_params:
                ticket, report = output.kv_transfer_params.pop(KEY)
                self.inboxes.get(ticket, []).append(report)
        return process(outputs, *args, **kwargs)


@dataclass
class First:
    """vLLM's first output for the request, which knows about the prompt."""

    output: Any = None
    asked: bool = False


@dataclass
class EngineRollouts:
    """The model after one prompt and any reasoning: the search's `Rollouts`."""

    link: Link
    prompt: dict[str, Any]
    params: SamplingParams
    request_id: str
    arguments: dict[str, Any]  # The rest of the call to `generate`.
    built: Built
    indexes: Mapping[str, Index]
    first: First = field(default_factory=First)
    lead: Sequence[int] = ()

    @cached_property
    def markup(self) -> Markup:
        return Markup(self.link.vocabulary, self.built.special)

    def size(self, token: int) -> int:
        vocabulary = self.link.vocabulary
        return 0 if token in vocabulary.stops else len(vocabulary.tokens[token])

    def after(self, tokens: Sequence[int]) -> "EngineRollouts":
        return replace(self, lead=tokens)

    def under(self, built: Built) -> "EngineRollouts":
        return replace(self, built=built)

    def teach(self, settings: Settings, lessons: list[Lesson]) -> None:
        waiting = self.link.lessons.setdefault(
            (self._rank, settings.grammar, settings.learning.scope), []
        )
        waiting += lessons[: _MOST_UNSENT_LESSONS - len(waiting)]

    async def generate(self, prefix: Sequence[int], params: SamplingParams) -> AsyncGenerator[Any]:
        prompt = self.prompt
        if self.lead or prefix:
            prompt = prompt | {
                "prompt_token_ids": [*prompt["prompt_token_ids"], *self.lead, *prefix]
            }
        first, self.first.asked = not self.first.asked, True
        params.prompt_logprobs = self.params.prompt_logprobs if first else None
        params.skip_reading_prefix_cache = params.prompt_logprobs is not None
        name = f"{self.request_id}-{next(self.link.tickets)}"
        async with aclosing(self.link.generate(prompt, params, name, **self.arguments)) as outputs:
            async for output in outputs:
                if output.outputs[0].finish_reason in ("abort", "error"):
                    raise Unavailable("The engine gave the request up. Send it again.")
                if first and self.first.output is None:
                    self.first.output = output
                yield output

    async def run(
        self, settings: Settings, start: Start
    ) -> AsyncGenerator[tuple[Report, Sequence[Any]]]:
        link, rank, grammar = self.link, self._rank, settings.grammar
        lessons = link.lessons.pop((rank, grammar, settings.learning.scope), [])
        request = RolloutRequest(settings, start, lessons, self.built.loading)
        rollout = msgspec.msgpack.encode(request)
        needs = [grammar, *{spans.index for spans in settings.spans.values()}]
        for carried in link.deliveries.attempts(rank, set(needs)):
            supplies = {
                key: [self.built.program] if key == grammar else self.indexes[key].parts()
                for key in carried
            }
            parcel = Parcel(next(link.tickets), self.request_id, rollout, needs, supplies)
            async with aclosing(self._run(parcel, settings, start.prefix)) as reports:
                async for report, logprobs in reports:
                    if report.ending and report.ending.kind == End.MISSING:
                        break
                    yield report, logprobs
                else:
                    return

    @property
    def _rank(self) -> int | None:
        return self.arguments.get("data_parallel_rank")

    async def _run(
        self, parcel: Parcel, settings: Settings, prefix: list[int]
    ) -> AsyncGenerator[tuple[Report, Sequence[Any]]]:
        ticket = parcel.ticket
        params = SamplingParams(
            temperature=0,
            max_tokens=settings.max_tokens - len(prefix),
            ignore_eos=True,
            detokenize=self.params.num_logprobs is not None
            or self.params.prompt_logprobs is not None,
            output_kind=RequestOutputKind.DELTA if settings.live else RequestOutputKind.FINAL_ONLY,
            extra_args={**(self.params.extra_args or {}), KEY: tuple(parcel)},
            skip_clone=True,
            **{name: getattr(self.params, name) for name in _THEIRS},
        )
        inbox = self.link.inboxes[ticket] = []
        forked, logprobs = self.first.asked, list[Any]()
        try:
            async with aclosing(self.generate(prefix, params)) as outputs:
                async for output in outputs:
                    logprobs += output.outputs[0].logprobs or ()
                    while inbox:
                        report = msgspec.msgpack.decode(inbox[0], type=Report)
                        count = len(report.steps)
                        if params.num_logprobs is not None and len(logprobs) < count:
                            break
                        if report.ending and report.ending.kind == End.FAILED:
                            raise RuntimeError("A rollout failed in the engine. See its log.")
                        if report.ending and forked:
                            cached = output.num_cached_tokens or 0
                            report.ending.recomputed = len(output.prompt_token_ids) - cached - 1
                        taken, logprobs = logprobs[:count], logprobs[count:]
                        del inbox[0]
                        yield report, taken
                        if report.ending:
                            return
            raise Unavailable("The engine ended the request early. Send it again.")
        finally:
            del self.link.inboxes[ticket]
