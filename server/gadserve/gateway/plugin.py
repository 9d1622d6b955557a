"""The endpoint plugin that vLLM loads into each API process."""

import logging
from argparse import Namespace
from functools import partial
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse, Response
from vllm.entrypoints.serve.engine.protocol import OpenAIBaseModel

from gadserve.answer.constraints import Constraints
from gadserve.answer.options import Defaults
from gadserve.config import load_config
from gadserve.constraint.sandbox import Sandbox
from gadserve.engine.client import Client
from gadserve.engine.hooks import around
from gadserve.engine.link import Link
from gadserve.engine.tokens import load_vocabulary
from gadserve.engine.wire import generates
from gadserve.errors import ApiError
from gadserve.gateway import (
    batch,
    custom_tools,
    grammar_check,
    openapi,
    replies,
    responses,
    translated,
)
from gadserve.gateway.exchange import this_exchange
from gadserve.gateway.middleware import Middleware
from gadserve.gateway.requests import Gateway
from gadserve.parsers import checked
from gadserve.tables import open_tables


async def _render_error(request: Request, error: Exception) -> Response:
    assert isinstance(error, ApiError)
    return this_exchange().wire.error_response(error)


def _wrap_servers(gateway: Gateway, state: Any) -> None:
    """Step in where each of vLLM's servers, if it is running, takes a request."""
    for name, attach in (
        ("openai_serving_chat", partial(_attach_plain, "create_chat_completion")),
        ("openai_serving_completion", partial(_attach_plain, "create_completion")),
        ("openai_serving_chat_batch", batch.attach),
        ("openai_serving_responses", responses.attach),
        ("anthropic_serving_messages", translated.attach_chat),
        ("cohere_serving_chat_v2", translated.attach_chat),
        ("serving_tokens", translated.attach_tokens),
    ):
        if server := getattr(state, name, None):
            attach(gateway, server)


def _attach_plain(method: str, gateway: Gateway, server: Any) -> None:
    around(server, method, partial(gateway.handle, replies.chat))


async def _playground() -> HTMLResponse:
    return HTMLResponse(files(__package__).joinpath("playground.html").read_text("utf-8"))


class Plugin:
    name = "gadserve"
    required_tasks = ("generate",)

    def attach_router(self, app: FastAPI) -> None:
        app.add_exception_handler(ApiError, _render_error)
        app.add_middleware(Middleware)
        app.add_api_route(
            "/playground", _playground, response_class=HTMLResponse, name="playground"
        )
        app.include_router(grammar_check.router)
        around(app, "openapi", openapi.with_our_fields)

    async def init_state(self, engine_client: Any, state: Any, args: Namespace) -> None:
        engine = engine_client
        if not generates(engine.vllm_config):
            return
        defaults = Defaults(
            min(args.gad_retries, args.gad_max_retries),
            args.gad_max_retries,
            args.gad_budget,
            drafts=not args.gad_no_drafts,
            observe=args.gad_observe,
            on_bad_call=args.gad_on_bad_call,
        )
        vocabulary, config = load_vocabulary(engine.vllm_config), load_config(args.gad_config)
        constraints = Constraints(Sandbox(vocabulary))
        await constraints.sandbox.start()
        if not defaults.observe:
            await engine.collective_rpc("gadserve_install")
            custom_tools.install()
            checked.install(state)
            # vLLM warns that it ignores the guided_* fields, but we honour them.
            logging.getLogger(OpenAIBaseModel.__module__).addFilter(
                lambda record: "guided-decoding" not in str(record.msg)
            )
        Client(engine, Link(engine, vocabulary), constraints, defaults)
        state.gadserve = gateway = Gateway(
            engine.vllm_config,
            constraints,
            defaults,
            config,
            open_tables(config),
            state.openai_serving_chat,
        )
        _wrap_servers(gateway, state)
