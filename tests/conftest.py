"""One real server at a time in each process, shared by every test that asks for the same one."""

import json
import os
import sqlite3
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
import pytest_asyncio
from openai import OpenAI

from loadtest.harness.offline import Engine
from loadtest.harness.servers import launch
from tests.support import toy
from tests.support.paths import SHARED

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
API_KEY = "test-key"
_SHARED_SERVER, _OWN_SERVERS = "shared server", "own servers"


@dataclass
class Served:
    url: str
    pid: int
    log: Path
    api_key: str = API_KEY
    model: str = MODEL

    def __post_init__(self):
        headers = {"Authorization": f"Bearer {API_KEY}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=300)
        self.openai = OpenAI(base_url=f"{self.url}/v1", api_key=API_KEY, max_retries=0)

    def chat(self, prompt, **body):
        messages = [{"role": "user", "content": prompt}]
        return self.http.post("/v1/chat/completions", json={"messages": messages} | body)

    def choice(self, prompt, **body):
        response = self.chat(prompt, **body)
        assert response.status_code == 200, response.text
        return response.json()["choices"][0]

    def events(self, prompt, **body):
        response = self.chat(prompt, stream=True, **body)
        assert response.status_code == 200, response.text
        lines = [line[6:] for line in response.text.split("\n") if line.startswith("data: ")]
        assert lines[-1] == "[DONE]"
        return [json.loads(line) for line in lines[:-1]]

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        wanted = [f'{key}="{value}"' for key, value in labels.items()]
        lines = self.http.get("/metrics").text.splitlines()
        own = (line for line in lines if line.startswith(name + "{"))
        return sum(float(line.split()[-1]) for line in own if all(w in line for w in wanted))


@pytest.fixture(scope="session")
def serve(tmp_path_factory):
    """Return a server with these flags, and stop any other of this process."""
    running, stack = {}, ExitStack()

    def start(*flags, env=None):
        key = repr((flags, env))
        if key not in running:
            stack.close()
            running.clear()
            log = tmp_path_factory.mktemp("server") / "log"
            usual = ["--api-key", API_KEY, "--dtype", "float32", "--max-model-len", "2048"]
            variables = {"VLLM_CPU_KVCACHE_SPACE": "1"} | (env or {})
            server = stack.enter_context(
                launch("gadserve", MODEL, [*usual, *flags], variables, log)
            )
            running[key] = Served(server.url, server.pid, log)
        return running[key]

    with stack:
        yield start


@pytest.fixture(scope="session")
def orders(tmp_path_factory):
    """A folder with an operator's config file and the SQLite database that it names."""
    folder = tmp_path_factory.mktemp("operator")
    with sqlite3.connect(folder / "shop.db") as database:
        database.executescript("CREATE TABLE orders (id INT); INSERT INTO orders VALUES (1042);")
    (folder / "gad.toml").write_text(
        '[databases.shop]\nsqlite = "shop.db"\n[databases.gone]\nsqlite = "gone.db"\n'
        '[lookups.orders]\ndatabase = "shop"\nquery = "SELECT 1 FROM orders WHERE id = :value"\n'
        '[lookups.gone]\ndatabase = "gone"\nquery = "SELECT 1 FROM orders WHERE id = :value"\n'
    )
    return folder


@pytest.fixture(scope="session")
def server(serve, orders):
    """The server of most tests. Its cache is small, so that a crowd of requests is preempted."""
    small = ["--num-gpu-blocks-override", "96", "--max-num-batched-tokens", "256"]
    flags = ["--gad-config", str(orders / "gad.toml"), "--enable-scale-out"]
    return serve(*small, *flags, env={"VLLM_ENABLE_RESPONSES_API_STORE": "1"})


@pytest_asyncio.fixture(scope="session")
async def engine():
    """The whole way of a request but for vLLM and HTTP, on the toy vocabulary."""
    offline = Engine(toy.VOCABULARY)
    yield offline
    await offline.constraints.sandbox.close()


def shared_records(name):
    if not (SHARED / name).exists():
        return [pytest.param({}, marks=pytest.mark.skip(reason=f"../shared/{name} is absent"))]
    records = map(json.loads, (SHARED / name).read_text().splitlines())
    return [pytest.param(record, id=record["kind"]) for record in records]


def pytest_configure(config):
    if hasattr(config, "workerinput"):  # Threads that wait for each other must not lack a core.
        share = max(len(os.sched_getaffinity(0)) // config.workerinput["workercount"], 1)
        os.environ.update(OMP_NUM_THREADS=str(share), VLLM_CPU_OMP_THREADS_BIND="nobind")


def _group(item):
    if "server" in item.fixturenames:
        return _SHARED_SERVER
    return _OWN_SERVERS if "serve" in item.fixturenames else item.path.stem


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A group stays in one process. The two long ones begin, side by side."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item)))
    items.sort(key=lambda item: (_group(item) != _SHARED_SERVER, _group(item) != _OWN_SERVERS))
