"""Honest requests with a large `context`, of the kinds that could hold up a server."""

import asyncio
import random
import string
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from loadtest.harness.client import CHAT, Client
from loadtest.harness.data import Json
from loadtest.tasks.case import closed_object, response_format

CHECK = "/v1/grammars/check"
SENTENCE = "Refunds take five days."


@dataclass(frozen=True)
class Heavy:
    size: int  # Of each client's context, in bytes.
    fields: Json
    text: Callable[[int], str]  # From a size to a source that no server has seen.
    path: str = CHAT
    clients: int = 1
    patience: float | None = None  # The seconds after which a client hangs up.

    def request(self, size: int) -> Json:
        ask = {"messages": [{"role": "user", "content": f"Quote the policy: {SENTENCE}"}]}
        return ask | self.fields | {"context": {"text": self.text(size)}}

    async def send(self, client: Client, body: bytes) -> int | None:
        """Return the status, or None if the client hung up."""
        headers = {"content-type": "application/json"}
        with suppress(TimeoutError):
            async with asyncio.timeout(self.patience):
                response = await client.http.post(self.path, content=body, headers=headers)
            return response.status_code
        return None


def quote(**keywords: int) -> Json:
    return {"type": "string", "x-check": {"quote": {"of": "text"}, "enforce": "steer"}, **keywords}


def quotes(count: int, **keywords: int) -> Json:
    fields = {f"q{number}": quote(**keywords) for number in range(count)}
    return response_format("quotes", closed_object(**fields))


def tools(count: int) -> Json:
    parameters = closed_object(quote=quote(maxLength=40))
    functions = [{"name": f"t{n}", "parameters": parameters} for n in range(count)]
    listed = [{"type": "function", "function": each} for each in functions]
    return {"tools": listed, "tool_choice": "required", "max_tokens": 64}


@cache
def _sentences() -> list[str]:
    """Made-up words, as frequent as Zipf's law has it, with the typography of a PDF."""
    rng = random.Random(0)
    letters = [rng.choices(string.ascii_lowercase, k=rng.randint(2, 9)) for _ in range(30_000)]
    words = rng.choices(letters, [1 / rank for rank in range(1, 30_001)], k=600_000)
    gaps = rng.choices([" ", ", ", "\n", "’s ", "-\n"], [80, 8, 8, 2, 2], k=len(words))
    pieces = ["".join(word) + gap for word, gap in zip(words, gaps, strict=True)]
    return [
        f"{''.join(pieces[at : at + 15]).capitalize()}end. " for at in range(0, len(pieces), 15)
    ]


def _own_ending() -> str:
    return f" {SENTENCE} {random.getrandbits(32)}"


def prose(size: int) -> str:
    text = "".join(random.choices(_sentences(), k=size // 80 + 1))
    return text.encode()[: size * 97 // 100].decode(errors="ignore") + _own_ending()


def repeated(unit: str) -> Callable[[int], str]:
    return lambda size: unit * (size // len(unit) - 30) + _own_ending()


_LONG_QUOTES = [f'{{"q0": "{"0 " * 199}{last}"}}' for last in "01"]
HEAVY = {
    "128 tools": Heavy(500_000, tools(128), prose),
    "n 32": Heavy(4_000_000, quotes(1, maxLength=60) | {"n": 32, "max_tokens": 48}, prose),
    "10 quotes": Heavy(1_000_000, quotes(10, maxLength=30) | {"n": 16, "max_tokens": 256}, prose),
    "repetitive": Heavy(4_000_000, quotes(1, minLength=200) | {"max_tokens": 256}, repeated("0, ")),
    "hang up": Heavy(2_000_000, quotes(1) | {"max_tokens": 32}, prose, clients=6, patience=0.5),
    "check": Heavy(2_000_000, quotes(1) | {"texts": _LONG_QUOTES}, repeated("0 "), CHECK),
}
