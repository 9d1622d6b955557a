"""The simulated device, behind the interfaces of vLLM's executor and its V2 model runner."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from gadserve.integration.wire import KEY
from gadserve.integration.worker.runner_v2 import V2Adapter
from torch import Tensor
from vllm.config import VllmConfig
from vllm.v1.outputs import AsyncModelRunnerOutput, ModelRunnerOutput

from loadtest.pace.clock import Clock
from loadtest.pace.recording import Node, Recording
from loadtest.pace.replay import ReplayingSampler, Text

STEP_SECONDS, TOKEN_SECONDS = 0.006, 0.000025


@dataclass
class _Sequence:
    recording: Recording
    slot: int
    is_rollout: bool
    answer: list[int]
    unread: int  # The tokens of its prompt and prefix that no step has taken in yet.
    node: Node | None = field(init=False)

    def __post_init__(self) -> None:
        self.node = self.recording.root
        tokens, self.answer = self.answer, []
        self.extend(tokens)

    def extend(self, tokens: list[int]) -> None:
        self.answer += tokens
        for token in tokens:
            self.node = self.node and self.node.children.get(token)

    def texts(self, draft: list[int]) -> list[Text]:
        """Return what each of its rows of logits comes after."""
        texts = [Text(self.recording, self.node, self.answer[-3:])]
        for token in draft:
            _, node, ending = texts[-1]
            texts.append(Text(self.recording, node and node.children.get(token), [*ending, token]))
        return texts

    def stock_token(self) -> int:
        return self.recording.stock[min(len(self.answer), len(self.recording.stock) - 1)]


class _Output(AsyncModelRunnerOutput):
    def __init__(self, output: ModelRunnerOutput) -> None:
        self._output = output

    def get_output(self) -> ModelRunnerOutput:
        return self._output


class _Pending(Future[Any]):
    def __init__(self, clock: Clock, moment: float, get: Callable[[], Any]) -> None:
        super().__init__()
        self._clock, self._moment, self._get = clock, moment, get

    def result(self, timeout: float | None = None) -> Any:
        self._clock.wait_until(self._moment)
        return self._get()


class Runner:
    """It does the model runner's bookkeeping off the clock. Our adapter hooks it as usual."""

    speculative_config = None
    attn_groups = ()
    decode_query_len = 1
    device = torch.device("cpu")

    def __init__(self, config: VllmConfig, clock: Clock) -> None:
        self.vllm_config, self._clock = config, clock
        # From a request's id to its recording and the length of its prompt.
        self.lookup: Callable[[str], tuple[Recording, int]]
        most = config.scheduler_config.max_num_seqs
        self.req_states = SimpleNamespace(max_num_reqs=most, req_id_to_index={}, draft_tokens=None)
        self.sampler = SimpleNamespace(logits_processors=[])
        self.replaying: ReplayingSampler | None = None
        self._free, self._sequences = list(range(most)), dict[str, _Sequence]()
        self._batch: Any = None
        self._texts: list[Text] = []
        self._memory = torch.zeros(1 << 20)

    def install(self) -> None:
        adapter = V2Adapter(self)
        adapter.sampler = self.replaying = ReplayingSampler(self.vllm_config, self._clock)

    def update_requests(self, step: Any) -> None:
        for name in step.finished_req_ids & self._sequences.keys():
            self._free.append(self._sequences.pop(name).slot)
            del self.req_states.req_id_to_index[name]
        for new in step.scheduled_new_reqs:
            (recording, size), tokens = self.lookup(new.req_id), new.prompt_token_ids
            slot = self.req_states.req_id_to_index[new.req_id] = self._free.pop()
            is_rollout = KEY in (new.sampling_params.extra_args or ())
            unread = len(tokens) - new.num_computed_tokens
            self._sequences[new.req_id] = _Sequence(
                recording, slot, is_rollout, tokens[size:], unread
            )

    def prepare_inputs(self, step: Any) -> None:
        with self._clock.running(False):
            names, counts, self._texts = list(step.num_scheduled_tokens), [0], []
            drafts = step.scheduled_spec_decode_tokens
            drafts_SK = self.req_states.draft_tokens.numpy() if drafts else None
            for name in names:
                sequence, size = self._sequences[name], len(drafts.get(name, ()))
                sequence.unread -= step.num_scheduled_tokens[name]
                draft = [] if drafts_SK is None else drafts_SK[sequence.slot, :size].tolist()
                self._texts += sequence.texts(draft)
                counts.append(len(self._texts))
            slots = np.array([self._sequences[name].slot for name in names])
            self._batch = SimpleNamespace(
                req_ids=names,
                idx_mapping_np=slots,
                idx_mapping=torch.from_numpy(slots),
                cu_num_logits_np=np.array(counts),
                cu_num_logits=torch.tensor(counts),
                num_draft_tokens=len(self._texts) - len(names),
            )

    def sample(self, hidden: None, batch: Any, masks: Any) -> tuple[Any, Tensor, Tensor]:
        sequences = [self._sequences[name] for name in batch.req_ids]
        tokens = np.zeros(len(self._texts), np.int64)
        tokens[batch.cu_num_logits_np[:-1]] = [each.stock_token() for each in sequences]
        if self.replaying and any(each.is_rollout for each in sequences):
            self.replaying.begin(self._texts, tokens)
            size = self.vllm_config.model_config.get_vocab_size()
            logits = self._memory.as_strided((len(tokens), size), (1, 1))  # Nobody reads them.
            with self._clock.running():
                self.sampler.logits_processors[0].apply(logits, batch)
        sampled_B = torch.tensor([int(each.unread <= 0) for each in sequences])
        output = SimpleNamespace(sampled_token_ids=torch.from_numpy(tokens).unsqueeze(1))
        return output, sampled_B, torch.zeros_like(sampled_B)

    def sample_tokens(self, masks: Any) -> _Output:
        output, sampled_B, _ = self.sample(None, self._batch, masks)
        with self._clock.running(False):
            names, rows = self._batch.req_ids, output.sampled_token_ids.tolist()
            sampled = [row[:count] for row, count in zip(rows, sampled_B.tolist(), strict=True)]
            for name, tokens in zip(names, sampled, strict=True):
                self._sequences[name].extend(tokens)
            places = {name: place for place, name in enumerate(names)}
            return _Output(ModelRunnerOutput(names, places, sampled))


class Device:
    """The executor. Work is done in the order of its launch, and a draw takes no time."""

    def __init__(self, config: VllmConfig) -> None:
        self.clock = Clock()
        self.runner = runner = Runner(config, self.clock)
        self.busy = 0.0
        self._free_at = 0.0
        runner.sample = self._off_the_clock(runner.sample)  # type: ignore[method-assign]

    def execute_model(self, step: Any, non_block: bool = False) -> Future[Any]:
        self._off_the_clock(self.runner.update_requests)(step)
        if not (tokens := step.total_num_scheduled_tokens):
            return _Pending(self.clock, 0, lambda: ModelRunnerOutput([], {}))
        self.runner.prepare_inputs(step)
        seconds = STEP_SECONDS + TOKEN_SECONDS * tokens
        self._free_at = max(self._free_at, self.clock.now) + seconds
        self.busy += seconds
        return _Pending(self.clock, 0, lambda: None)

    def sample_tokens(self, masks: Any, non_block: bool = False) -> Future[Any]:
        output = self.runner.sample_tokens(masks)
        self._free_at = max(self._free_at, self.clock.now)
        return _Pending(self.clock, self._free_at, output.get_output)

    def idle_seconds(self) -> float:
        return max(self._free_at, self.clock.now) - self.busy

    def _off_the_clock(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            with self.clock.running(False):
                return method(*args)

        return call
