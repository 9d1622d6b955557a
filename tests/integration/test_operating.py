"""Servers with other flags: observing only, and a scaled one with a model that reasons."""

import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.integration.test_server import shaped, streamed
from tests.support.paths import SUPPORT
from tests.support.toy import closed
from tests.support.waiting import wait_until


def test_observe_changes_no_answer_and_counts_the_wrong_ones(serve):
    server = serve("--gad-observe")
    plain = closed(n={"enum": [1, 2]})
    checked = closed(n={"enum": [1, 2], "x-check": {"rule": "self > 5"}})
    answers = [
        server.choice("Pick.", temperature=0, **shaped(each, "watched"))
        for each in (plain, checked)
    ]
    assert answers[0]["message"] == answers[1]["message"]
    assert [len(answer["verification"]["violations"]) for answer in answers] == [0, 1]
    events = server.events("Pick.", temperature=0, **shaped(checked, "watched"))
    assert streamed(events) == answers[0]["message"]["content"]
    cut = server.choice("Pick.", max_tokens=2, **shaped(plain, "watched"))
    assert cut["verification"]["violations"][0]["check"] == "schema"
    unknown = server.choice("Pick.", max_tokens=20, **shaped(plain | {"x-check": {"nope": 1}}))
    assert unknown["verification"]["warnings"][0].startswith("Not checked")
    names = ("outputs", "schema_valid", "valid_but_wrong")
    assert [server.metric(f"gad_{name}_total", schema="watched") for name in names] == [4, 3, 2]


@pytest.fixture(scope="module")
def scaled(serve):
    """Two engines and two API processes. Its model reasons first."""
    parser = str(SUPPORT / "thinking_parser.py")
    return serve(
        *("--data-parallel-size", "2", "--api-server-count", "2", "--shutdown-timeout", "120"),
        *("--reasoning-parser-plugin", parser, "--reasoning-parser", "test"),
        env={"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": "1"},
    )


COLOURS = {"structured_outputs": {"choice": ["One colour", "The sea", "Blue sky", "Red"]}}
DIRECT = {"include_reasoning": False, "scratchpad": 1}  # One more request to the engine.


def test_a_requests_rollouts_stay_on_one_engine(scaled):
    def finished():
        return [scaled.metric("vllm:request_success_total", engine=rank) for rank in "01"]

    used = set()
    for _ in range(4):
        before = finished()
        choice = scaled.choice(
            "Name one colour.", alignment={"mode": "exact"}, seed=1, **COLOURS, **DIRECT
        )
        grown = [now - then for now, then in zip(finished(), before, strict=True)]
        assert sorted(grown) == [0, choice["alignment"]["rollouts"] + 1]
        assert choice["alignment"]["rollouts"] > 1
        used.add(grown.index(0))
    assert used == {0, 1}


def test_metrics_add_up_across_processes(scaled):
    def ask(_):  # A connection of its own, so that both processes get some.
        body = {
            "messages": [{"role": "user", "content": "Hi"}],
            **DIRECT,
            **shaped({"const": 1, "x-check": {"rule": "false", "on_fail": "report"}}, "summed"),
        }
        return httpx.post(
            f"{scaled.url}/v1/chat/completions", json=body, headers=scaled.http.headers, timeout=120
        )

    assert {reply.status_code for reply in ThreadPoolExecutor(8).map(ask, range(24))} == {200}
    assert scaled.metric("gad_requests_total", schema="summed", outcome="ok") == 24
    assert len(set(re.findall(r"ApiServer_(\d).*failed: rule", scaled.log.read_text()))) == 2


def test_a_model_reasons_freely_and_always_gives_an_answer(scaled):
    body = {"temperature": 0, "max_tokens": 48, **shaped(closed(n={"enum": [41, 42]}))}
    message = scaled.choice("What is 6 times 7?", **body)["message"]
    assert not message["reasoning"].startswith("{")
    assert json.loads(message["content"])["n"] in (41, 42)
    events = scaled.events("What is 6 times 7?", **body)
    assert streamed(events, "reasoning") == message["reasoning"]
    assert json.loads(streamed(events))["n"] in (41, 42)


def test_a_running_search_finishes_after_sigterm(scaled):
    """The reasoning and the answer are separate requests to the engine."""
    body = {**COLOURS, **DIRECT, "scratchpad": 100, "temperature": 0}
    with ThreadPoolExecutor() as pool:
        running = pool.submit(scaled.choice, "Write a long essay on colours.", **body)
        wait_until(lambda: scaled.metric("vllm:num_requests_running") or running.done())
        assert not running.done()
        os.kill(scaled.pid, signal.SIGTERM)
    assert running.result()["message"]["content"] in COLOURS["structured_outputs"]["choice"]
