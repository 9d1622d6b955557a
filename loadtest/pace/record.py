"""Record the answers that `loadtest.pace` replays, from the real model and the real search.

python -m loadtest.pace.record --loads sql
"""

import asyncio
import os
from collections.abc import AsyncGenerator
from copy import copy
from typing import Any

from gadserve.integration import launch
from gadserve.integration.defaults import default_env
from gadserve.integration.tokens import load_vocabulary
from gadserve.request.options import Defaults
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.sampling_params import SamplingParams
from vllm.v1.engine import EngineCoreOutput
from vllm.v1.engine.core import EngineCore
from vllm.v1.executor import Executor

from loadtest.harness import options
from loadtest.pace import recording
from loadtest.pace.clock import Clock
from loadtest.pace.frontend import Frontend, Inline
from loadtest.pace.loads import CASES, LOADS, MODEL, Request
from loadtest.pace.recording import Node, Recording

_LIKELIEST = 6


class Recorder(Frontend):
    """A request's name begins with the number of its case."""

    cases: list[tuple[Request, Recording]]

    def __init__(self, core: EngineCore) -> None:
        super().__init__(core, Clock())
        self.clock.price = 0
        self._tips: dict[str, Node] = {}

    def generate(
        self, prompt: Any, params: SamplingParams, name: str, **_: Any
    ) -> AsyncGenerator[Any]:
        request, recorded = self._case(name)
        if params.extra_args:  # A rollout.
            params = copy(params)
            params.logprobs = _LIKELIEST
            prefix = prompt["prompt_token_ids"][len(request.prompt(None)) :]
            self._tips[name] = recorded.root.add(prefix)
        return super().generate(prompt, params, name)

    async def deliver(self, output: EngineCoreOutput, moment: float) -> None:
        name = output.request_id
        _, recorded = self._case(name)
        if name not in self._tips:
            recorded.stock += output.new_token_ids
        elif output.new_logprobs:
            (tokens,), (logs,) = output.new_logprobs[:2]
            self._tips[name].likeliest |= zip(tokens.tolist(), logs.tolist(), strict=True)
            self._tips[name] = self._tips[name].add(output.new_token_ids)
        await super().deliver(output, moment)

    async def record(self, label: str) -> None:
        answers = [
            asyncio.create_task(self.answer(request, f"{number}:{label}", None))
            for number, (request, _) in enumerate(self.cases)
        ]
        await self.settle(self.clock.now)
        while not all(answer.done() for answer in answers):
            await self.step()
        await asyncio.gather(*answers)

    def _case(self, name: str) -> tuple[Request, Recording]:
        return self.cases[int(name.partition(":")[0])]


def real_core() -> EngineCore:
    for name, value in default_env().items():
        os.environ.setdefault(name, value)
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    args = launch.parse([MODEL, "--max-model-len", "2048"])
    args.model = MODEL
    launch.plug_in(args)
    config = AsyncEngineArgs.from_cli_args(args).create_engine_config()
    core = EngineCore(config, Executor.get_class(config), log_stats=False)
    core.collective_rpc("gadserve_install")
    return core


async def record(core: EngineCore, args: Any) -> None:
    asyncio.get_running_loop().set_default_executor(Inline())
    stock, ours = Recorder(core), Recorder(core)
    await ours.install(load_vocabulary(core.vllm_config), Defaults(drafts=False))
    for name in args.loads:
        load, tokenizer = LOADS[name], stock.renderer.tokenizer
        recordings = {case.id: Recording() for case in load.cases(args.data)[:CASES]}
        for recorder in (stock, ours):
            recorder.cases = [
                (await Request.of(case, load, tokenizer, recorder is ours), recordings[case.id])
                for case in load.cases(args.data)[:CASES]
            ]
        await stock.record(f"{name}.stock")
        for lap in range(args.laps if name != "plain" else 0):
            await ours.record(f"{name}.{lap}")
        recording.save(name, recordings)
        print(f"Recorded {name}.", flush=True)
    assert ours.sandbox
    await ours.sandbox.close()


def main() -> None:
    parser = options.command("pace.record", __doc__, resumes=False)
    options.add_selection(parser, "--loads", LOADS)
    parser.add_argument("--laps", type=options.positive, default=2, help="answers for each case")
    args, core = parser.parse_args(), real_core()
    try:
        asyncio.run(record(core, args))
    finally:
        core.shutdown()


if __name__ == "__main__":
    main()
