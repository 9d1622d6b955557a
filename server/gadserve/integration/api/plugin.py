"""The endpoint plugin that vLLM loads into each API process."""

import logging
from argparse import Namespace
from dataclasses import replace
from functools import partial
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import Response
from starlette.routing import Match
from vllm.entrypoints.serve.engine.protocol import OpenAIBaseModel

from gadserve.answer.constraints import Constraints
from gadserve.answer.failure_log import FailureLog
from gadserve.config import load_config
from gadserve.constraint.sandbox import Sandbox
from gadserve.errors import ApiError
from gadserve.heap import map_large_buffers
from gadserve.index.store import compile_reading
from gadserve.integration import hooks
from gadserve.integration.api.exchange import this_exchange
from gadserve.integration.api.generation.client import Client
from gadserve.integration.api.generation.link import Link
from gadserve.integration.api.generation.served_judge import ServedJudge
from gadserve.integration.api.parsers import checked
from gadserve.integration.api.reading import custom_tools
from gadserve.integration.api.reading.gateway import Gateway
from gadserve.integration.api.routes import (
    batch,
    grammar_check,
    openapi,
    playground,
    replies,
    responses,
    translated,
    validation,
)
from gadserve.integration.api.routes.middleware import Middleware
from gadserve.integration.hooks import around
from gadserve.integration.tokens import load_vocabulary
from gadserve.integration.wire import generates
from gadserve.judging.opening import open_judge
from gadserve.request.options import Defaults
from gadserve.tables import open_tables


async def _render_error(request: Request, error: Exception) -> Response:
    assert isinstance(error, ApiError)
    return this_exchange().wire.error_response(error)


def _wrap_servers(gateway: Gateway, state: Any) -> None:
    """Step in where each of vLLM's servers, if it is running, takes a request."""
    for name, owner, attach in (
        ("openai_serving_chat", "chat server", _attach_chat),
        ("openai_serving_completion", "completion server", _attach_completions),
        ("openai_serving_chat_batch", "batch server", batch.attach),
        ("openai_serving_responses", "responses server", responses.attach),
        ("anthropic_serving_messages", "translating server", translated.attach_chat),
        ("cohere_serving_chat_v2", "translating server", translated.attach_chat),
        ("serving_tokens", "tokens server", translated.attach_tokens),
    ):
        if server := getattr(state, name, None):
            hooks.require(owner, server)
            attach(gateway, server)


def _attach_chat(gateway: Gateway, server: Any) -> None:
    around(server, "create_chat_completion", partial(gateway.handle, replies.chat))


def _attach_completions(gateway: Gateway, server: Any) -> None:
    around(server, "create_completion", partial(gateway.handle, replies.chat))


def _has_route(app: FastAPI, path: str) -> bool:
    scope = {"type": "http", "method": "POST", "path": path, "headers": []}
    return any(route.matches(scope)[0] == Match.FULL for route in app.routes)


class Plugin:
    name = "gadserve"
    required_tasks = ("generate",)

    def attach_router(self, app: FastAPI) -> None:
        hooks.require("app", app)
        hooks.require("routes", app, _has_route)
        app.add_exception_handler(ApiError, _render_error)
        validation.install(app)
        app.add_middleware(Middleware)
        app.include_router(playground.router)
        app.include_router(grammar_check.router)
        around(app, "openapi", openapi.with_our_fields)

    async def init_state(self, engine_client: Any, state: Any, args: Namespace) -> None:
        engine = engine_client
        if not generates(engine.vllm_config):
            return
        hooks.require("app state", state)
        map_large_buffers()
        if args.enable_scale_out:
            hooks.require("scale-out state", state)
        defaults = Defaults(
            min(args.gad_retries, args.gad_max_retries),
            args.gad_max_retries,
            args.gad_budget,
            args.gad_max_budget,
            drafts=not args.gad_no_drafts,
            observe=args.gad_observe,
            on_bad_call=args.gad_on_bad_call,
            scratchpad=args.gad_scratchpad,
            describe=args.gad_describe,
        )
        vocabulary, config = load_vocabulary(engine.vllm_config), load_config(args.gad_config)
        constraints = Constraints(Sandbox(vocabulary))
        await constraints.sandbox.start()
        compile_reading()
        if not defaults.observe:
            takes_drafts = await engine.collective_rpc("gadserve_install")
            if not (all(takes_drafts) or engine.vllm_config.speculative_config):
                defaults = replace(defaults, drafts=False)
            custom_tools.install()
            checked.install(state)
            # vLLM warns that it ignores the guided_* fields, but we honour them.
            logging.getLogger(OpenAIBaseModel.__module__).addFilter(
                lambda record: "guided-decoding" not in str(record.msg)
            )
        link, most_tokens = Link(engine, vocabulary), engine.vllm_config.model_config.max_model_len
        failure_log = FailureLog(args.gad_failure_log) if args.gad_failure_log else None
        Client(engine, link, constraints, defaults, failure_log)
        state.gadserve = gateway = Gateway(
            engine.vllm_config,
            constraints,
            defaults,
            config,
            open_tables(config),
            state.openai_serving_chat,
            await open_judge(args.gad_judge) if args.gad_judge else None,
            partial(ServedJudge, link, engine.renderer.tokenizer, most_tokens),
        )
        _wrap_servers(gateway, state)
