"""A real Prometheus scrapes the server under traffic, and every panel shows what it implies."""

import json
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import pytest

from deploy.dashboard import PATH
from tests.support.asking import ESSAY
from tests.support.programs import program
from tests.support.toy import closed

PANELS = json.loads(PATH.read_text())["panels"]
QUERIES = {panel["title"]: panel["targets"][0]["expr"] for panel in PANELS if "targets" in panel}
CHECKED, SHORT = "dashboard_checked", "dashboard_short"
PROMPT = 'Repeat this exactly: {"fruit": ["apple", "pear"]}'


def request(name: str, field: str, schema: dict[str, Any], **body: Any) -> dict[str, Any]:
    schema = {"type": "object", "properties": {field: schema}, "required": [field]}
    named = {"name": name, "schema": schema | {"additionalProperties": False}}
    defaults = {"prompt": PROMPT, "alignment": {"mode": "mask"}, "max_tokens": 64, "temperature": 0}
    return defaults | {"response_format": {"type": "json_schema", "json_schema": named}} | body


FRUIT = {
    "type": "array",
    "prefixItems": [
        {"const": "apple"},
        {"const": "pear", "x-check": {"in": "stock", "enforce": "verify"}},
    ],
    "items": False,
    "minItems": 1,
    "x-check": {"on_fail": "drop"},
}
NEVER = {"enum": list("abcdefghijklmnop"), "x-check": {"rule": "false"}}
REPORTED = {"type": "boolean", "x-check": {"rule": "false", "on_fail": "report"}}
TRAFFIC = {
    "failed": request(CHECKED, "never", NEVER, retries=2, temperature=1),
    "dropped": request(CHECKED, "fruit", FRUIT, context={"stock": ["apple"]}),
    "reported": request(CHECKED, "reported", REPORTED),
    "clean": request(CHECKED, "clean", {"const": "yes"}),
    "empty": request(SHORT, "nothing", {"const": []}),
    "cut": request(SHORT, "essay", {"type": "string"}, max_tokens=12, prompt=ESSAY),
    "exact": {
        "prompt": "Name a fruit: apple or pear.",
        "structured_outputs": {"choice": ["apple", "pear"]},
        "alignment": {"mode": "exact"},
        "temperature": 1,
    },
}
# rate() cannot see a series' first increase, so these come first. They also fill the cache.
WARM_UP = ("failed", "dropped", "empty", "exact")

SMALL = {"type": "integer", "minimum": 0, "maximum": 100}
PAY = {"name": "dashboard_pay", "parameters": closed(dollars=SMALL)}
TOO_MUCH = 'Repeat this exactly: {"dollars": 250}'
LOOSE = {"type": "string", "x-check": {"quote": {"of": "text"}}}
# These come after the others. Only the first has a field that has failed before.
FIELD_TRAFFIC = [
    TRAFFIC["dropped"],
    *[request(SHORT, "dollars", SMALL, prompt=TOO_MUCH)] * 2,
    request(
        SHORT,
        "quote",
        LOOSE,
        prompt='Repeat this exactly: {"quote": "Refunds take 5 working days"}',
        context={"text": "Refunds take five working days."},
    ),
    {
        "prompt": "Pay 250 dollars.",
        "temperature": 0,
        "tools": [{"type": "function", "function": PAY}],
        "tool_choice": "required",
        "parallel_tool_calls": False,
    },
]
RANKED = {
    "Failing fields": {f"in,/fruit/*,{CHECKED}": 1, "schema,/dollars,dashboard_pay": 1},
    "Overruled fields": {f"/dollars,{SHORT}": 2},
    "Repaired fields": {f"quote,/quote,{SHORT}": 1},
}


@dataclass(frozen=True)
class Prometheus:
    url: str

    def query(self, expr: str, at: float | None = None) -> dict[str, float]:
        """Return each series' value under the values of its labels."""
        params = {"query": expr} | ({"time": f"{at:.3f}"} if at else {})
        reply = httpx.get(f"{self.url}/api/v1/query", params=params).raise_for_status()
        found = reply.json()["data"]["result"]
        return {",".join(series["metric"].values()): float(series["value"][1]) for series in found}

    def next_scrape(self) -> float:
        """Wait for a scrape that starts after now, and return its time."""
        now = time.time()
        for _ in range(600):
            with suppress(httpx.HTTPError):
                if (at := self.query("max(timestamp(gad_outputs_total))").get("", 0)) > now:
                    return at
            time.sleep(0.2)
        raise AssertionError("Prometheus scraped nothing")


@contextmanager
def scraping(binary: str, url: str, folder: Path) -> Iterator[Prometheus]:
    targets = [{"targets": [url.removeprefix("http://")]}]
    job = {"job_name": "gadserve", "scrape_interval": "1s", "static_configs": targets}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"]
    with subprocess.Popen([binary, *flags, f"--web.listen-address={address}"], cwd=folder) as child:
        try:
            yield Prometheus(f"http://{address}")
        finally:
            child.terminate()


@dataclass(frozen=True)
class Run:
    replies: dict[str, Any]
    seconds: float
    choice: str  # The `schema` label of the choice request, which cannot name its own.
    shown: dict[str, dict[str, float]]

    def answer(self, name: str) -> Any:
        return self.replies[name]["choices"][0]

    def written(self, name: str) -> int:
        return int(self.replies[name]["usage"]["completion_tokens"])

    def by_schema(self, checked: float, short: float, choice: float) -> dict[str, float]:
        return {CHECKED: checked, SHORT: short, self.choice: choice}

    def per_second(self, counts: dict[str, float]) -> dict[str, float]:
        return {label: count / self.seconds for label, count in counts.items()}


def between(start: float, end: float) -> str:
    """A window that ends on two scrapes leaves rate() nothing to extrapolate."""
    return f"{round((end - start) * 1000) + 1}ms"


@pytest.fixture(scope="module")
def run(server: Any, tmp_path_factory: pytest.TempPathFactory) -> Run:
    binary = program("prometheus")
    for name in WARM_UP:
        server.chat(**TRAFFIC[name])
    with scraping(binary, server.url, tmp_path_factory.mktemp("prometheus")) as prometheus:
        start = prometheus.next_scrape()
        replies = {name: server.chat(**body).json() for name, body in TRAFFIC.items()}
        end = prometheus.next_scrape()
        window = between(start, end)
        active = f"sum by (schema) (rate(gad_requests_total[{window}])) > 0"
        labels = prometheus.query(active, end).keys()
        [choice] = labels - {CHECKED, SHORT}
        shown = {
            title: prometheus.query(
                expr.replace("$__rate_interval", window).replace("$schema", "|".join(labels)), end
            )
            for title, expr in QUERIES.items()
            if title not in RANKED
        }
        for body in FIELD_TRAFFIC:
            server.chat(**body)
        last = prometheus.next_scrape()
        for title in RANKED:
            expr = QUERIES[title].replace("$__range", between(end, last))
            shown[title] = prometheus.query(expr.replace("$schema", ".*"), last)
    return Run(replies, end - start, choice, shown)


def attempts(run: Run) -> int:
    return int(run.replies["failed"]["error"]["attempts"])


def exact(run: Run, *names: str) -> float:
    return sum(1 for name in names if run.answer(name)["alignment"]["exact"]) / len(names)


# CHECKED has four requests: three first candidates fail a check, and two grammars are cached.
IMPLIED: dict[str, Callable[[Run], dict[str, float]]] = {
    "Schema validity": lambda r: r.by_schema(1, 1, 1),
    "Valid but wrong": lambda r: r.by_schema(3 / 4, 0, 0),
    "Failures by check": lambda r: r.per_second({"rule": attempts(r) + 1, "in": 1}),
    "Regenerations": lambda r: r.by_schema((attempts(r) - 1) / 4, 0, 0),
    "Dropped items": lambda r: r.per_second(r.by_schema(1, 0, 0)),
    "Requests by outcome": lambda r: r.per_second({"ok": 5, "length": 1, "checks_failed": 1}),
    "Empty results": lambda r: r.by_schema(0, 1 / 2, 0),
    "Cut at max_tokens": lambda r: r.by_schema(0, 1 / 2, 0),
    "Exact draws": lambda r: r.by_schema(
        exact(r, "dropped", "reported", "clean"), exact(r, "empty", "cut"), 1
    ),
    "Grammar cache hits": lambda r: r.by_schema(2 / 4, 1 / 2, 1),
}
OF_THE_CHOICE: dict[str, Callable[[Run], float]] = {
    "Search cost": lambda r: max(0, r.answer("exact")["alignment"]["tokens"] - r.written("exact")),
    "Log mass": lambda r: r.answer("exact")["alignment"]["log_mass"],
}
DURATIONS = ("Latency", "Compile time", "Mask time")
ENGINE = ("Model tokens", "Engine queue")


def test_every_panel_is_checked_and_the_headline_comes_first() -> None:
    assert QUERIES.keys() == {*IMPLIED, *RANKED, *OF_THE_CHOICE, *DURATIONS, *ENGINE}
    assert list(QUERIES)[:2] == ["Schema validity", "Valid but wrong"]


def test_the_traffic_ends_as_planned(run: Run) -> None:
    assert run.replies["failed"]["error"]["code"] == "checks_failed"
    assert attempts(run) > 1
    assert len(run.answer("dropped")["verification"]["dropped"]) == 1
    assert len(run.answer("reported")["verification"]["violations"]) == 1
    assert run.answer("cut")["finish_reason"] == "length"


@pytest.mark.parametrize("title", IMPLIED)
def test_a_panel_shows_what_the_traffic_implies(run: Run, title: str) -> None:
    shown = run.shown[title]
    implied = dict.fromkeys(shown, 0.0) | IMPLIED[title](run)
    assert shown == pytest.approx(implied, rel=0.01)


@pytest.mark.parametrize("title", RANKED)
def test_a_table_counts_each_field_from_its_first_failure(run: Run, title: str) -> None:
    assert run.shown[title] == RANKED[title]


@pytest.mark.parametrize("title", OF_THE_CHOICE)
def test_the_mean_of_one_answer_is_what_that_answer_reports(run: Run, title: str) -> None:
    assert run.shown[title][run.choice] == pytest.approx(OF_THE_CHOICE[title](run), rel=0.01)


@pytest.mark.parametrize("title", DURATIONS)
def test_a_duration_lies_within_the_window(run: Run, title: str) -> None:
    widest_bucket = 10 / 3  # A quantile may overshoot by the ratio of its bucket's bounds.
    assert 0 < run.shown[title][CHECKED] <= run.seconds * widest_bucket


def test_the_engine_worked_and_is_at_rest(run: Run) -> None:
    [tokens_per_second] = run.shown["Model tokens"].values()
    assert tokens_per_second > 0
    assert list(run.shown["Engine queue"].values()) == [0]
