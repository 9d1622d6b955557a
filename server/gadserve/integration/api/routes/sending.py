"""A response on its way out: keep-alives, and what vLLM's closed objects could not carry."""

import asyncio
import json
import time

from starlette.datastructures import MutableHeaders
from starlette.types import Message, Send

from gadserve.integration.api.context import Handover
from gadserve.integration.api.exchange import Exchange
from gadserve.integration.api.wires import DONE, event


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
        amends = exchange.handover and self._wire.closed and start["status"] == 200
        if is_stream and (exchange.handover or self._follows):
            self._start, self._streams, self._last_sent = start, True, time.monotonic()
            await self._send(start)
            self._timer = asyncio.create_task(self._keep_alive())
        elif exchange.refusal or amends:
            self._start = start
        else:
            await self._send(start)

    async def _send_whole(self) -> None:
        start, refusal, handover = self._start, self._exchange.refusal, self._exchange.handover
        if refusal:
            response = self._wire.error_response(refusal)
            start.update({"status": response.status_code, "headers": response.raw_headers})
            body = bytes(response.body)
        else:
            data = json.loads(self._held)
            if handover and handover.result.reports:
                self._wire.add_reports(data, handover.result.reports)
            body = json.dumps(data, separators=(",", ":")).encode()
            MutableHeaders(scope=start)["content-length"] = str(len(body))
        await self._send(start)
        await self._send_body(body, more=False)

    async def _pass_events(self, body: bytes, more: bool) -> None:
        handover = self._exchange.handover
        if not more:
            self.close()
        if handover and self._wire.closed:
            body = self._amended(handover, body, more)
        if body or not more:
            await self._send_body(body, more)

    def _amended(self, handover: Handover, body: bytes, more: bool) -> bytes:
        """vLLM writes one event at a time. After an error, it would end as if all were well."""
        if handover.result.error:
            return b"" if more else self._wire.error_events(handover.result.error).encode()
        if not (handover.result.reports and body) or body == DONE.encode():
            return body
        head, _, payload = body.partition(b"data: ")
        if not payload:  # A comment.
            return body
        self._wire.add_reports(data := json.loads(payload), handover.result.reports)
        return head + event(data).encode()

    async def _send_body(self, body: bytes, more: bool) -> None:
        self._last_sent = time.monotonic()
        await self._send({"type": "http.response.body", "body": body, "more_body": more})

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(self._last_sent + self._interval - time.monotonic())
            if time.monotonic() >= self._last_sent + self._interval:
                await self._send_body(self._wire.keep_alive.encode(), more=True)
