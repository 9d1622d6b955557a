"""A response on its way out: keep-alives, and what vLLM's closed objects could not carry."""

import asyncio
import json
import time

from starlette.datastructures import MutableHeaders
from starlette.types import Message, Send

from gadserve.engine.call import Call
from gadserve.gateway.exchange import Exchange
from gadserve.gateway.wires import DONE, event


class Sender:
    """`follows` says that the stream is that of an earlier request, whose call is not known."""

    def __init__(self, exchange: Exchange, send: Send, interval: float, follows: bool) -> None:
        self._exchange, self._wire, self._send = exchange, exchange.wire, send
        self._interval, self._follows = interval, follows
        self._start: Message = {}
        self._held = bytearray()
        self._streams, self._last_sent = False, 0.0
        self._timer: asyncio.Task[None] | None = None

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            await self._begin(message)
        elif message["type"] != "http.response.body" or not self._start:
            await self._send(message)
        elif self._streams:
            await self._pass_events(message.get("body", b""), message.get("more_body", False))
        else:
            self._held += message.get("body", b"")
            if not message.get("more_body"):
                await self._send_whole()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    async def _begin(self, start: Message) -> None:
        exchange, headers = self._exchange, MutableHeaders(scope=start)
        is_stream = headers.get("content-type", "").startswith("text/event-stream")
        amends = exchange.call and self._wire.closed and start["status"] == 200
        if is_stream and (exchange.call or self._follows):
            self._start, self._streams, self._last_sent = start, True, time.monotonic()
            await self._send(start)
            self._timer = asyncio.create_task(self._keep_alive())
        elif exchange.refusal or amends:
            self._start = start
        else:
            await self._send(start)

    async def _send_whole(self) -> None:
        start, refusal, call = self._start, self._exchange.refusal, self._exchange.call
        if refusal:
            response = self._wire.error_response(refusal)
            start.update({"status": response.status_code, "headers": response.raw_headers})
            body = bytes(response.body)
        else:
            data = json.loads(self._held)
            if call and call.reports:
                self._wire.add_reports(data, call.reports)
            body = json.dumps(data, separators=(",", ":")).encode()
            MutableHeaders(scope=start)["content-length"] = str(len(body))
        await self._send(start)
        await self._send_body(body, more=False)

    async def _pass_events(self, body: bytes, more: bool) -> None:
        call = self._exchange.call
        if not more:
            self.close()
        if call and self._wire.closed:
            body = self._amended(call, body, more)
        if body or not more:
            await self._send_body(body, more)

    def _amended(self, call: Call, body: bytes, more: bool) -> bytes:
        """vLLM writes one event at a time. After an error, it would end as if all were well."""
        if call.error:
            return b"" if more else self._wire.error_events(call.error).encode()
        if not (call.reports and body) or body == DONE.encode():
            return body
        head, _, payload = body.partition(b"data: ")
        if not payload:  # A comment.
            return body
        self._wire.add_reports(data := json.loads(payload), call.reports)
        return head + event(data).encode()

    async def _send_body(self, body: bytes, more: bool) -> None:
        self._last_sent = time.monotonic()
        await self._send({"type": "http.response.body", "body": body, "more_body": more})

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(self._last_sent + self._interval - time.monotonic())
            if time.monotonic() >= self._last_sent + self._interval:
                await self._send_body(self._wire.keep_alive.encode(), more=True)
