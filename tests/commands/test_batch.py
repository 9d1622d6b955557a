"""`gad batch`, against mock servers and a real one."""

import asyncio
import json
import random
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing

import pytest
from aiohttp import web
from gadserve import limits
from gadserve.commands.batch.output import Output

from loadtest.harness.mock import completion, mock_server
from tests.support.asking import MASK, NEVER, TEAM, TEAMS, TICKET, shaped
from tests.support.batches import gad, line, prompt_of, write
from tests.support.toy import closed


class Echo:
    """Answers with the prompt. A prompt in `faults` first gets those statuses, one a try."""

    def __init__(self):
        self.asked, self.faults, self.bodies = Counter(), {}, []
        self.running = self.most_running = 0

    async def reply(self, request):
        prompt = await prompt_of(request)
        self.asked[prompt] += 1
        self.bodies.append(await request.text())
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        try:
            await asyncio.sleep(0.005)
        finally:
            self.running -= 1
        if self.faults.get(prompt):
            status = self.faults[prompt].pop(0)
            violation = {"path": "/lines/3/price", "check": "stated", "message": "Not printed."}
            error = {"code": "checks_failed", "message": "No.", "violations": [violation]}
            if status == 422:
                return web.json_response({"error": error}, status=status)
            return web.Response(text="<html>A proxy's page</html>", status=status)
        overruled = ["/total"] if prompt == "overruled" else []
        return web.json_response(completion(prompt, verification={"overruled": overruled}))


@pytest.fixture
def echo():
    echo = Echo()
    with mock_server(echo.reply) as echo.url:
        yield echo


@pytest.fixture
def source(tmp_path):
    return tmp_path / "in.jsonl"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.fixture
def run(echo, source, out):
    def run(lines, *flags):
        return gad(
            "batch", write(source, lines) if lines else source, "-o", out, "--url", echo.url, *flags
        )

    return run


def records(path):
    return [json.loads(each) for each in path.read_text().splitlines()]


def contents(path):
    answered = [each for each in records(path) if not each["error"]]
    assert len({each["custom_id"] for each in answered}) == len(answered)
    return {
        each["custom_id"]: each["response"]["body"]["choices"][0]["message"]["content"]
        for each in answered
    }


def names(count):
    return [f"r{number}" for number in range(count)]


def test_each_record_gets_its_own_answer_within_the_concurrency(run, echo, out):
    assert run(map(line, names(60)), "--concurrency", 7) == 0
    assert contents(out) == {name: name for name in names(60)}
    assert echo.most_running == 7
    assert records(out)[0].keys() == {"id", "custom_id", "response", "error"}


def test_a_bad_line_or_a_refusal_is_that_record_s_error(run, echo, out, capsys):
    echo.faults["refused"] = [422]
    bad = ["{", "[]", line("good"), line(None, "x"), line("get", method="GET")]
    bad += [line("stream", body={"stream": True}), line("far", url="http://example.invalid/v1")]
    assert run([line("good"), line("refused"), line("overruled"), *bad]) == 0
    errors = [each["error"] for each in records(out) if each["error"]]
    assert Counter(error["code"] for error in errors) == {"bad_line": 7, "checks_failed": 1}
    assert "Line 6: An earlier line has the same custom_id." in [e["message"] for e in errors]
    assert echo.asked == {"good": 1, "refused": 1, "overruled": 1}
    rows = {tuple(row.split()) for row in capsys.readouterr().out.splitlines()}
    assert {("ok", "1"), ("flagged", "1"), ("bad_line", "7"), ("/total", "overruled", "1")} <= rows
    assert ("/lines/*/price", "refused:", "stated", "1") in rows


def test_a_busy_server_is_asked_again(run, echo, out):
    echo.faults = {"a": [429], "b": [503, 502]}
    assert run([line("a"), line("b")]) == 0
    assert (contents(out), echo.asked) == ({"a": "a", "b": "b"}, {"a": 2, "b": 3})


def test_the_next_run_resends_only_what_met_a_fault_of_the_server(run, echo, out):
    echo.faults = {"crashed": [500], "busy": [503], "refused": [422]}
    lines = [line(name) for name in ("fine", "crashed", "busy", "refused")]
    assert run(lines, "--patience", 0) == 1
    assert run(lines) == 0
    assert echo.asked == {"fine": 1, "refused": 1, "crashed": 2, "busy": 2}
    assert (len(records(out)), contents(out).keys()) == (4, {"fine", "crashed", "busy"})


def test_lines_may_be_mended_added_and_moved_between_runs(run, echo, out):
    run([line("a"), '{"custom_id": "b"', line("c")])
    assert run([line("new"), line("c"), line("b"), line("a")]) == 0
    assert len(records(out)) == len(contents(out)) == echo.asked.total() == 4


def test_an_answer_to_another_request_is_neither_reused_nor_lost(run, out):
    run([line("a")])
    before = out.read_bytes()
    assert "an answer for 'a'" in run([line("a", "Another prompt")])
    assert out.read_bytes() == before


def test_an_output_that_is_cut_at_any_byte_is_completed(run, echo, out):
    run(map(line, names(3)))
    whole = out.read_bytes()
    ends = [at for at, byte in enumerate(whole) if byte == ord("\n")]
    for size in [
        1,
        9,
        *ends,
        *(at + 1 for at in ends),
        *random.Random(0).sample(range(ends[-1]), 20),
    ]:
        out.write_bytes(whole[:size])
        echo.asked.clear()
        assert run(None) == 0
        assert contents(out) == {name: name for name in names(3)}
        assert echo.asked.total() == sum(at > size for at in ends)


def test_killed_again_and_again_it_loses_and_repeats_nothing(run, echo, source, out):
    write(source, map(line, names(600)))
    command = [sys.executable, "-m", "gadserve.cli", "batch", source, "-o", out]
    command += ["--url", echo.url, "--concurrency", "4"]
    for asked in (50, 200, 350):
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while echo.asked.total() < asked and process.poll() is None:
                time.sleep(0.001)
            process.kill()
    assert 0 < out.read_bytes().count(b"\n") < 600
    assert run(None) == 0
    assert contents(out) == {name: name for name in names(600)}
    assert echo.asked.total() <= 600 + 3 * 4  # Only what was in flight is sent twice.


def test_replicas_share_the_work_and_stand_in_for_one_that_is_away(run, echo, out):
    other = Echo()
    with mock_server(other.reply) as url, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        away = f"http://127.0.0.1:{unused.getsockname()[1]}"
        assert run(map(line, names(100)), "--url", f"{url}/v1/", "--url", away) == 0
    assert len(contents(out)) == echo.asked.total() + other.asked.total() == 100
    assert min(echo.asked.total(), other.asked.total()) > 25


def test_a_fault_that_every_record_would_meet_stops_the_run(run, echo, source, out):
    echo.faults["a"] = [401]
    assert "API key" in run([line("a")])
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        away = f"http://127.0.0.1:{unused.getsockname()[1]}"
        assert "No server answers" in gad(
            "batch", source, "-o", out, "--url", away, "--patience", 0
        )
    assert records(out) == []


def test_no_other_file_is_overwritten(run, echo, source, out):
    for content in ("My notes", "My notes\n", '{"id": 1}\n'):
        out.write_text(content)
        assert "not a record of gad batch" in run([line("a")])
        assert out.read_text() == content
    assert "overwrite the input" in gad("batch", source, "-o", source, "--url", echo.url)


def test_two_runs_cannot_write_one_file(run, out):
    with closing(Output(out)):
        assert "Another gad batch" in run([line("a")])


def test_numbers_and_text_pass_as_written(run, echo, source, out):
    body = '{"messages":[{"content":"é\u2028\\n"}],"seed":1234567890123456789012,"top_p":0.10}'
    source.write_bytes(f'\ufeff\r\n{{"custom_id": 7, "body": {body}}}\r\n\r\n'.encode())
    assert run(None) == 0
    assert (echo.bodies, contents(out)) == ([body], {7: "é\u2028\n"})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (json.dumps(line("a")).encode("utf-16"), "not UTF-8"),
        (json.dumps([line("a")], indent=2).encode(), "not one request"),
        (json.dumps(line("a")["body"]).encode(), "needs a body"),
    ],
)
def test_a_file_with_no_request_names_the_cause(run, source, out, content, cause):
    source.write_bytes(content)
    assert cause in run(None)
    assert not out.exists()


def test_a_line_past_the_limit_is_one_error(run, out, monkeypatch):
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 200)
    assert run([line("long", "x" * 1000), line("short")]) == 0
    assert (len(records(out)), contents(out)) == (2, {"short": "short"})


def test_a_real_server_answers_each_api(server, source, out, capsys):
    chat, refused = line("chat"), line("refused")
    chat["body"] |= shaped(TICKET) | TEAMS
    refused["body"] |= shaped(closed(n=NEVER)) | MASK
    form = {"format": {"type": "json_schema", "schema": TICKET}}
    message = line("message", url="/v1/messages")
    message["body"] |= {"model": server.model, "max_tokens": 40, "output_config": form} | TEAMS
    write(source, [chat, refused, message])
    assert gad("batch", source, "-o", out, "--url", server.url, "--api-key", server.api_key) == 0
    responses = {each["custom_id"]: each["response"] for each in records(out)}
    assert all(TEAM in json.dumps(responses[name]["body"]) for name in ("chat", "message"))
    assert responses["refused"]["status_code"] == 422
    assert "/n refused: rule 1" in " ".join(capsys.readouterr().out.split())
