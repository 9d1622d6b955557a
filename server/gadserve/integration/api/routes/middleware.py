"""Stand around vLLM's routes that generate: rewrite the body, and finish the response."""

import asyncio
import json
from contextlib import nullcontext, suppress

from fastapi import Request
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gadserve.errors import ApiError
from gadserve.integration.api.exchange import Exchange, current_exchange
from gadserve.integration.api.reading import bodies
from gadserve.integration.api.routes.sending import Sender
from gadserve.integration.api.routes.table import Route, route_of

_KEEP_ALIVE_SECONDS = 5


class Middleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._large = asyncio.Lock()  # Bodies that were parsed in one turn would hold up the loop.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        route = route_of(scope.get("method", ""), path)
        if route is None:
            return await self._app(scope, receive, send)
        args = scope["app"].state.args
        if route.steps and not args.gad_observe:
            try:
                raw = await Request(scope, receive).body()
                async with self._large if len(raw) > bodies.SLICE_BYTES else nullcontext():
                    raw = await _rewritten(route, raw)
            except ClientDisconnect:
                return None
            except ApiError as error:
                return await route.wire.error_response(error)(scope, receive, send)
            receive = _replaying(raw, receive)
        exchange = Exchange(route.wire)
        interval = args.sse_keep_alive_interval or _KEEP_ALIVE_SECONDS
        sender = Sender(exchange, send, interval, follows=scope["method"] == "GET")
        token = current_exchange.set(exchange)
        try:
            await self._app(scope, receive, sender.send)
        finally:
            current_exchange.reset(token)
            sender.close()


async def _rewritten(route: Route, raw: bytes) -> bytes:
    if not (route.always or await bodies.may_need_rewriting(raw)):
        return raw
    with suppress(ValueError, RecursionError):  # vLLM says what is wrong with such a body.
        if isinstance(body := json.loads(raw), dict):
            for step in route.steps:
                step(body)
            return json.dumps(body).encode()
    return raw


def _replaying(raw: bytes, receive: Receive) -> Receive:
    """Give the body that was read, and then whatever else comes, such as a disconnect."""
    waiting = [{"type": "http.request", "body": raw}]

    async def replay() -> Message:
        return waiting.pop() if waiting else await receive()

    return replay
