"""The endpoint plugin that vLLM loads into each API process."""

import json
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
from gadserve.errors import ApiError, Unanswered
from gadserve.gateway import grammar_check, openapi, replies
from gadserve.gateway.requests import Gateway
from gadserve.parsers import checked
from gadserve.tables import open_tables

_ROUTES = {
    "create_chat_completion": replies.chat,
    "create_batch_chat_completion": replies.chat,
    "create_completion": replies.chat,
    "create_responses": replies.responses,
}
_SERVERS = (
    *("openai_serving_chat", "openai_serving_chat_batch", "openai_serving_completion"),
    *("openai_serving_responses", "anthropic_serving_messages"),
)


async def _render_error(request: Request, error: Exception) -> Response:
    assert isinstance(error, ApiError)
    headers = {"x-should-retry": "false"} if isinstance(error, Unanswered) else None
    # As ASCII, since a message may quote a lone surrogate that the caller sent.
    return Response(json.dumps(error.body()), error.status, headers, "application/json")


async def _playground() -> HTMLResponse:
    return HTMLResponse(files(__package__).joinpath("playground.html").read_text("utf-8"))


class Plugin:
    name = "gadserve"
    required_tasks = ("generate",)

    def attach_router(self, app: FastAPI) -> None:
        app.add_exception_handler(ApiError, _render_error)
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
        for server in filter(None, (getattr(state, name, None) for name in _SERVERS)):
            for method, reply in _ROUTES.items():
                if hasattr(server, method):
                    around(server, method, partial(gateway.handle, reply))
