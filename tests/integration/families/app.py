"""vLLM's real API app with our plugin, over a scripted engine core, and a client for it."""

import gc
import json
import os
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from unittest.mock import patch

import httpx

from tests.integration.families.catalogue import Family


@dataclass
class Reply:
    """What a client has once a response, streamed or not, is over."""

    status: int = 200
    error: dict | None = None
    content: str = ""
    reasoning: str = ""
    calls: list[dict] = field(default_factory=list)
    finish: str | None = None
    verification: dict | None = None
    tokens: int = 0
    pieces: int = 0  # In how many the content came.

    @classmethod
    def of(cls, response: httpx.Response) -> "Reply":
        reply = cls(response.status_code)
        for body in bodies(response):
            reply.error = body.get("error")
            reply.tokens = (body.get("usage") or {}).get("completion_tokens", reply.tokens)
            for choice in body.get("choices", ()):
                reply._take(choice)
        return reply

    def called(self) -> list[tuple[str, dict]]:
        return [(call["name"], json.loads(call["arguments"])) for call in self.calls]

    def _take(self, choice: dict) -> None:
        said = choice.get("message") or choice["delta"]
        self.content += said.get("content") or ""
        self.pieces += bool(said.get("content"))
        self.reasoning += said.get("reasoning") or ""
        for call in said.get("tool_calls") or ():
            if call.get("id"):
                self.calls.append({"id": call["id"], "name": "", "arguments": ""})
            for key in ("name", "arguments"):
                self.calls[call.get("index", -1)][key] += call["function"].get(key) or ""
        self.finish = choice.get("finish_reason") or self.finish
        self.verification = choice.get("verification") or self.verification


def bodies(response: httpx.Response) -> list[dict]:
    if "event-stream" not in response.headers["content-type"]:
        return [response.json()]
    lines = (line[6:] for line in response.text.split("\n") if line.startswith("data: "))
    return [json.loads(line) for line in lines if line != "[DONE]"]


def chat_body(prompt, stream: bool, **body) -> dict:
    usual = {"messages": [{"role": "user", "content": prompt}], "temperature": 0, "max_tokens": 200}
    streamed = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    return usual | streamed | body


@dataclass
class App:
    family: Family
    core: object
    http: httpx.AsyncClient

    async def chat(self, stream: bool, prompt: str = "Help me.", **body) -> Reply:
        body = chat_body(prompt, stream, **body)
        return Reply.of(await self.http.post("/v1/chat/completions", json=body))


@asynccontextmanager
async def serving(family: Family, *flags: str):
    with patch.dict(os.environ, family.env()):  # vLLM sets variables, which later servers get.
        from gadserve.integration import launch
        from vllm.engine.arg_utils import AsyncEngineArgs
        from vllm.entrypoints.launchers.api_server.entry import build_app, init_app_state
        from vllm.tokenizers.registry import cached_get_tokenizer
        from vllm.v1.engine.async_llm import AsyncLLM, EngineCoreClient

        from tests.integration.families.scripted import ScriptedCore

        launch.allow_our_plugin()
        args = launch.parse([str(family.folder()), *family.flags(), *flags])
        args.model, core = args.model_tag, ScriptedCore()
        config = AsyncEngineArgs.from_cli_args(args).create_engine_config()
        with (
            patch.object(EngineCoreClient, "make_async_mp_client", lambda **_: core),
            # Each copy of a tokenizer for another thread would take seconds.
            patch("vllm.renderers.hf.maybe_make_thread_pool", create=True),
        ):
            engine = AsyncLLM.from_vllm_config(config, disable_log_stats=True)
        engine._supported_tasks = tasks = ("generate",)
        app = build_app(args, tasks, config.model_config)
        await init_app_state(engine, app.state, args, tasks)
        gc.freeze()  # As the server does once it has started.
        sandbox = app.state.gadserve.constraints.sandbox
        core.load(sandbox._vocabulary, engine.renderer.tokenizer)
        transport = httpx.ASGITransport(app)
        try:
            async with httpx.AsyncClient(transport=transport, base_url="http://test") as http:
                yield App(family, core, http)
        finally:
            await sandbox.close()
            engine.shutdown()
            cached_get_tokenizer.cache_clear()
            gc.unfreeze()
