"""The benchmarks' own logic: judges, statistics, resuming and the limits on generated code."""

import argparse
import json
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from loadtest.harness.client import Client, Reply
from loadtest.harness.data import DATA, read
from loadtest.harness.results import Store
from loadtest.harness.trials import Trials
from loadtest.soak import __main__ as soak
from loadtest.speed import cells
from loadtest.tasks import bfcl, finentity, gsm8k, humaneval, loads, receipts, spider, xquad
from loadtest.tasks.case import Case, response_format, schema_case

needs_data = pytest.mark.skipif(not DATA.exists(), reason="the evaluation data is absent")


def said(content: object) -> Reply:
    return Reply(200, content if isinstance(content, str) else json.dumps(content))


def client_of(handler: Callable[[httpx.Request], httpx.Response]) -> Client:
    url = "http://127.0.0.1"
    return Client(url, httpx.AsyncClient(base_url=url, transport=httpx.MockTransport(handler)), "m")


@pytest.mark.parametrize(
    ("content", "correct"),
    [('{"answer": 1200}', True), ("3 * 400 is $1,200.00.", True), ("1200 - 1 = 1199", False)],
)
def test_gsm8k_takes_the_field_or_the_last_number(content: str, correct: bool) -> None:
    assert gsm8k.judge(1200, said(content)) == {"valid": True, "correct": correct}


@pytest.fixture
def database(tmp_path: Path) -> Path:
    with closing(sqlite3.connect(path := tmp_path / "t.sqlite")) as connection:
        connection.executescript("CREATE TABLE t (a); INSERT INTO t VALUES (1), (2);")
    return path


def test_spider_compares_rows_in_order_only_if_the_gold_query_sorts(database: Path) -> None:
    reply = said("Here:\n```sql\nSELECT a FROM t ORDER BY a DESC;\n```")
    assert spider.judge(database, "SELECT a FROM t", reply)["correct"]
    assert not spider.judge(database, "SELECT a FROM t ORDER BY a", reply)["correct"]


@pytest.mark.parametrize(
    ("query", "valid"), [("SELECT b FROM t", True), ("SELEC a", False), ("", False)]
)
def test_spider_tells_bad_syntax_from_bad_names(database: Path, query: str, valid: bool) -> None:
    assert spider.judge(database, "SELECT 1", said(query)) == {"valid": valid, "fails_to_run": True}


def test_spider_queries_only_read_and_are_bounded(database: Path) -> None:
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"
    for query in ("DELETE FROM t", f"ATTACH '{database}.new' AS other", endless):
        with pytest.raises(sqlite3.Error):
            spider.execute(database, query, seconds=0.1)


def test_humaneval_takes_a_function_or_a_body() -> None:
    test = "def check(f):\n    assert f(1) == 2"
    problem = {"prompt": 'def f(x):\n    """Add one."""\n', "test": test, "entry_point": "f"}
    assert humaneval.judge(problem, said("```python\ndef f(x):\n    return x + 1\n```"))["correct"]
    assert humaneval.judge(problem, said("    return x + 1"))["correct"]
    assert humaneval.judge(problem, said("    return x")) == {"valid": True, "correct": False}
    assert humaneval.judge(problem, said("def f(:")) == {"valid": False}


@pytest.mark.parametrize(
    "program",
    [
        "while True: pass",
        "import time; time.sleep(60)",
        f"bytearray({2 * humaneval.MEMORY_BYTES})",
        "with open('file', 'w') as file: file.write('text')",
        "raise SystemExit(0)",
        "import os; os.environ['PATH']",
    ],
)
def test_generated_code_is_held_to_its_limits(program: str) -> None:
    assert not humaneval.runs_to_its_end(program, seconds=0.5)


def test_bfcl_accepts_listed_values_and_omitted_optionals() -> None:
    wanted = {"city": ["New York"], "unit": ["km", ""], "area": [{"width": [1]}]}
    call = {"city": "new york", "area": {"width": 1.0}}
    assert bfcl.matches(call, wanted)
    for change in ({"unit": "mi"}, {"extra": 1}, {"area": {"width": True}}, {"area": {}}):
        assert not bfcl.matches(call | change, wanted)


def test_finentity_recall_ignores_the_label() -> None:
    gold = [{"entity": "Acme", "label": "Positive"}, {"entity": "Globex", "label": "Neutral"}]
    verdict = finentity.judge(gold, said({"entities": [{"entity": "acme", "label": "Neutral"}]}))
    assert verdict == {"valid": True, "correct": False, "recall": 0.5, "empty": False}


@pytest.mark.parametrize(
    ("source", "quote", "true"),
    [("a", "five  days", True), ("b", "five days", False), ("c", "five", False), ("a", " ", False)],
)
def test_a_citation_must_quote_the_passage_it_names(source: str, quote: str, true: bool) -> None:
    reply = said({"answer": "5", "citations": [{"source": source, "quote": quote}]})
    verdict = xquad.judge(xquad.ANSWERED, {"a": "In five\ndays.", "b": "No."}, "five", reply)
    assert verdict["grounded"] == verdict["holds_gold"] == true != verdict["false_citation"]


def test_altering_a_receipt_leaves_its_items() -> None:
    assert receipts.alter("TEA 9.000\nTotal 9.000", 9000) == "TEA 9.000\nTotal 16.000"


async def test_a_run_resumes_after_a_torn_line(tmp_path: Path) -> None:
    out, asked = tmp_path / "out.jsonl", []
    cases = [schema_case("s", str(n), "?", 8, {}) for n in range(3)]

    async def ask(_: Client, case: Case) -> Reply:
        asked.append(case.id)
        return said("1")

    for limit in (2, 3):
        trials = Trials(
            argparse.Namespace(out=out, first=0, limit=limit, redo=False, concurrency=2)
        )
        await trials.run(client_of(lambda _: httpx.Response(500)), "task", "row", cases, ask)
        out.write_text(out.read_text() + '{"model": ')
    assert asked == [record["id"] for record in Store(out, ["id"]).records] == ["0", "1", "2"]


async def test_an_error_event_fails_a_stream_and_keeps_its_cost() -> None:
    chunk = {"choices": [{"delta": {"content": "a\u2028b"}}]}
    error = {"error": {"code": "checks_failed", "alignment": {"tokens": 9}}}
    events = "".join(f"data: {json.dumps(e, ensure_ascii=False)}\n\n" for e in (chunk, error))
    reply = await client_of(lambda _: httpx.Response(200, text=events)).chat({"stream": True})
    assert (reply.ok, reply.content, reply.model_tokens) == (False, "a\u2028b", 9)


async def test_a_stock_server_is_sent_no_checks() -> None:
    constraint = response_format("s", xquad.NULLABLE) | {"context": {"passages": {}}}
    request = await Case("0", "?", 8, constraint, lambda _: {}).request("grammar")
    assert "x-check" not in json.dumps(request) and "context" not in request


def test_the_soak_knows_a_fault() -> None:
    case = schema_case("s", "0", "?", 8, {"type": "integer"})
    assert soak.fault_of(said("1"), case) is None
    assert soak.fault_of(Reply(422, error={"code": "checks_failed"}), case) is None
    assert soak.fault_of(said("one"), case) == "invalid 200"
    assert soak.fault_of(said("1"), None) == "bad request served"
    assert soak.fault_of(Reply(500), None) == "5xx"
    assert soak.growth([1, 50, 100, 100, 100, 100, 100, 100]) == 0 < soak.growth([1, 2, 3, 4])


def test_a_cell_has_the_same_inputs_whatever_else_runs() -> None:
    assert set(cells.layout("repeated", [32], None)) < set(cells.layout("repeated", [1, 32], None))


@needs_data
def test_no_fresh_schema_comes_twice() -> None:
    cases = loads.warm_up_cases("fresh", DATA) + loads.timed_cases("fresh", DATA, 500)
    assert len({json.dumps(case.constraint) for case in cases}) == len(cases)


@needs_data
def test_gold_queries_are_judged_correct() -> None:
    gold = {record["id"]: record["query"] for record in read("spider/dev.jsonl")}
    assert all(case.verdict(said(gold[case.id]))["correct"] for case in spider.cases(DATA)[:50])
