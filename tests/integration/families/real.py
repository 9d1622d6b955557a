"""A real server for the slow tests, and what any model on it must do, however it writes."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import jsonschema_rs

from loadtest.harness.servers import launch
from tests.conftest import Served
from tests.integration.families.app import Reply, chat_body
from tests.integration.test_server import shaped
from tests.support.toy import closed

TICKET = closed(urgent={"type": "boolean"}, topic={"enum": ["refund", "Łódź", "退款"]})
SENTENCES = ["Zażółć gęślą jaźń.", "退款需要五天。", "🧾🦩"]
AMOUNT = closed(amount={"type": "integer", "maximum": 100})
REFUND = {"name": "refund", "description": "Refund an amount in dollars.", "parameters": AMOUNT}
TOOLS = [{"type": "function", "function": REFUND}]
HERMES = ("--enable-auto-tool-choice", "--tool-call-parser", "hermes")


class Real(Served):
    def reply(self, prompt, stream=False, **body) -> Reply:
        body = chat_body(prompt, stream, **body)
        return Reply.of(self.http.post("/v1/chat/completions", json=body))


@contextmanager
def real(model, tmp_path, *flags, env=None):
    usual = ["--max-model-len", "2048", "--max-num-seqs", "8", "--max-num-batched-tokens", "512"]
    variables = {"VLLM_CPU_KVCACHE_SPACE": "1"} | (env or {})
    with launch("gadserve", str(model), [*usual, *flags], variables, tmp_path / "log", 1200) as run:
        yield Real(run.url, run.pid, tmp_path / "log", model=str(model))


def assert_sound(server: Real, **body) -> None:
    """A schema, a quote in three scripts and the guard, streamed and not, beside plain chat."""
    with ThreadPoolExecutor() as pool:
        plain = pool.submit(server.reply, "Say hello.", **body | {"max_tokens": 8})
        cells = [
            pool.submit(cell, server, stream, body)
            for cell in (_a_schema, _quotes, _the_guard)
            for stream in (False, True)
        ]
        for cell in cells:
            cell.result()
    assert (plain.result().error, plain.result().verification) == (None, None)
    assert plain.result().tokens > 0


def _a_schema(server, stream, body):
    reply = server.reply(
        "I want my money back now! Triage this as JSON.", stream, **shaped(TICKET), **body
    )
    assert reply.error is None, reply.error
    jsonschema_rs.validate(TICKET, json.loads(reply.content))
    assert reply.verification["violations"] == []


def _quotes(server, stream, body):
    steered = {"quote": {"of": "letter"}, "enforce": "steer"}  # A small model cannot copy these.
    schema = closed(quote={"type": "string", "x-check": steered})
    for letter in SENTENCES[stream::2]:
        given = {"context": {"letter": letter}, "max_tokens": 40, **shaped(schema), **body}
        reply = server.reply(f"Quote this letter as JSON: {letter}", stream, **given)
        assert reply.error is None, reply.error
        (span,) = reply.verification["spans"]
        assert json.loads(reply.content)["quote"] == letter[span["start"] : span["end"]] != ""


def _the_guard(server, stream, body):
    schema = {"type": "array", "items": {"type": "string"}}
    given = shaped(schema) | body | {"max_tokens": 24, "min_tokens": 24}
    reply = server.reply("List forty towns, as a JSON array.", stream, **given)
    assert reply.error is None, reply.error
    jsonschema_rs.validate(schema, json.loads(reply.content))
    assert reply.tokens <= 24
