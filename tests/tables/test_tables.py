"""The config file, and lookups in real SQLite, PostgreSQL and HTTP tables."""

import json
import sqlite3
import threading
from contextlib import closing
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psycopg
import pytest
from gadserve.config import Config, load_config
from gadserve.errors import Unavailable
from gadserve.tables import Row, open_tables

from tests.support.postgres import postgres  # noqa: F401

ORDERS = """
DROP TABLE IF EXISTS orders;
CREATE TABLE orders (id integer, tenant text, customer text, total numeric);
INSERT INTO orders VALUES (1042, 'acme', 'O''Hara', 19.99), (7, 'other', '李', 5);
"""
BY_ID = "SELECT 1 FROM orders WHERE id = :value"


@pytest.fixture
async def opened():
    tables = []

    def open_one(lookup, database=None):
        config = Config(databases={"shop": database} if database else {}, lookups={"t": lookup})
        tables.append(open_tables(config)["t"])
        return tables[-1]

    yield open_one
    for table in tables:
        await table.close()


class Shop:
    def __init__(self, database, opened):
        self.database, self._opened = database, opened
        self.run(ORDERS)

    def run(self, script):
        if "sqlite" in self.database:
            with closing(sqlite3.connect(self.database["sqlite"])) as connection:
                connection.executescript(script)
        else:
            with psycopg.connect(self.database["postgresql"]) as connection:
                connection.execute(script)

    def table(self, query, timeout=30):
        database = self.database | {"timeout": timeout}
        return self._opened({"database": "shop", "query": query}, database)


@pytest.fixture(params=["sqlite", "postgresql"])
def shop(request, tmp_path, opened):
    if request.param == "sqlite":
        return Shop({"sqlite": tmp_path / "a shop?.db"}, opened)
    return Shop({"postgresql": request.getfixturevalue("postgres")}, opened)


async def test_a_row_deleted_a_moment_ago_fails(shop):
    table = shop.table(BY_ID)
    assert await table.contains([Row(1042), Row(1043), Row(7)]) == [True, False, True]
    shop.run("DELETE FROM orders WHERE id = 1042")
    assert await table.contains([Row(1042)]) == [False]
    assert await table.contains([]) == []


async def test_values_that_no_row_could_hold_are_absent(shop):
    odd = ["abc", "1 OR 1=1", "a\0b", "\ud800", 10**30, 10**5000, Decimal("1e999"), None, [7]]
    odd += [Decimal("7.0000000000000000001"), Decimal("NaN"), True]
    rows = [Row(7), *map(Row, odd), Row(Decimal("1042.0"))]
    assert await shop.table(BY_ID).contains(rows) == [True, *[False] * len(odd), True]


async def test_fields_and_context_are_bound(shop):
    table = shop.table(
        "SELECT 1 FROM orders WHERE total = :value AND tenant = :context.tenant -- :nothing\n"
        "AND customer = :fields.customer AND tenant NOT LIKE '%:x%'"
    )
    assert (table.fields, table.context) == ({"customer"}, {"tenant"})
    tenants = [{"tenant": "acme"}, {"tenant": "other"}, {"tenant": "' OR ''='"}, {}]
    rows = [Row(Decimal("19.99"), {"customer": "O'Hara"}, tenant) for tenant in tenants]
    assert await table.contains(rows) == [True, False, False, False]


async def test_a_lookup_cannot_write(shop):
    with pytest.raises(Unavailable):
        await shop.table("DELETE FROM orders WHERE id = :value RETURNING 1").contains([Row(7)])
    assert await shop.table(BY_ID).contains([Row(7)]) == [True]


async def test_an_endless_query_is_stopped(shop):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT 1 FROM n"
    with pytest.raises(Unavailable):
        await shop.table(f"{endless} WHERE i = :value", timeout=0.2).contains([Row(7)])


async def test_a_dropped_connection_is_replaced(postgres, opened):  # noqa: F811
    shop = Shop({"postgresql": postgres}, opened)
    table = shop.table("SELECT 1 FROM orders WHERE id = :value::int")
    assert await table.contains([Row(7)]) == [True]
    shop.run(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
        " WHERE pid <> pg_backend_pid() AND backend_type = 'client backend'"
    )
    assert await table.contains([Row(7)]) == [True]


@pytest.mark.parametrize("engine", ["sqlite", "postgresql"])
async def test_an_unreachable_database_is_a_503_that_tells_no_secret(engine, tmp_path, opened):
    where = {"sqlite": tmp_path / "hunter2.db", "postgresql": f"host={tmp_path} password=hunter2"}
    table = opened({"database": "shop", "query": BY_ID}, {engine: where[engine], "timeout": 0.2})
    with pytest.raises(Unavailable) as caught:
        await table.contains([Row(7)])
    assert "hunter2" not in str(caught.value.body())
    assert not list(tmp_path.iterdir())


@pytest.fixture
def service():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            server.seen.append((self.headers["authorization"], body))
            if server.reply is None:
                done.wait()
                return
            self.send_response(server.reply[0])
            self.end_headers()
            self.wfile.write(server.reply[1])

    done = threading.Event()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}/?key=hunter2"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        done.set()
        server.shutdown()


async def test_http_sends_one_request_for_a_batch(service, opened):
    service.reply = 200, b'{"found": [true, false]}'
    lookup = {"headers": {"authorization": "Bearer k"}, "context": ["tenant"], "timeout": 30}
    table = opened({"url": service.url} | lookup)
    context = {"tenant": "acme", "private": "not sent"}
    rows = [Row(Decimal("1.5"), {}, context), Row("\ud800"), Row("x", {}, context)]
    assert await table.contains(rows) == [True, False, False]
    sent = [{"value": value, "fields": {}, "context": {"tenant": "acme"}} for value in (1.5, "x")]
    assert service.seen == [("Bearer k", {"rows": sent})]


@pytest.mark.parametrize(
    "reply",
    [
        (500, b'{"found": [true]}'),
        (302, b""),
        (200, b"<p>"),
        (200, b'{"found": ["no"]}'),
        (200, b'{"found": []}'),
        None,
    ],
)
async def test_a_bad_http_answer_is_never_a_pass(reply, service, opened):
    service.reply = reply
    with pytest.raises(Unavailable) as caught:
        await opened({"url": service.url, "timeout": 0.3}).contains([Row(1)])
    assert "hunter2" not in str(caught.value.body())


def test_a_config_file_from_windows_loads(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "hunter2")
    text = f"""[databases.local]\nsqlite = "shop.db"
[databases.shop]\npostgresql = "password=${{SHOP_PASSWORD}}"
[lookups.orders]\ndatabase = "local"\nquery = "{BY_ID}"\n"""
    (path := tmp_path / "gad.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    config = load_config(str(path))
    assert config.databases["local"].sqlite == tmp_path / "shop.db"
    assert config.databases["shop"].postgresql.get_secret_value() == "password=hunter2"
    assert "hunter2" not in repr(config)
    assert load_config(None) == Config()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot be read"),
        (b"\xff\xfe", "not UTF-8"),
        (b"[lookups", "not TOML"),
        (b"[lookup.a]", "lookup: Extra inputs"),
        (b"[databases.a]", "either `sqlite`"),
        (b"[databases.a]\npostgresql = '${GAD_TEST_UNSET}'", "GAD_TEST_UNSET is not set"),
        (b"[lookups.a]\nurl = 'orders'", "URL"),
        (b"[lookups.a]\ndatabase = 'b'\nquery = 'SELECT :value'", r"\[databases.b\]"),
        (b"[lookups.a]\ndatabase = 'b'\nquery = 'SELECT 1'", "must use :value"),
        (b"[lookups.a]\ndatabase = 'b'\nquery = 'SELECT :value, :tenant'", ":tenant is none"),
    ],
)
def test_a_bad_config_file_names_the_cause(content, cause, tmp_path):
    if content is not None:
        (tmp_path / "gad.toml").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        load_config(str(tmp_path / "gad.toml"))
