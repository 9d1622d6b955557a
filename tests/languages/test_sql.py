"""The SQL grammars and checkers against the real databases, in both directions."""

# ruff: noqa: E501
# A query reads best on one line.

import sqlite3
from contextlib import closing

import psycopg
import pytest
from gadserve.config import Config
from gadserve.errors import InvalidConstraint, LimitExceeded, Unavailable
from gadserve.languages import LanguageSpec, resolve

from loadtest.languages import in_grammar, language
from tests.support.postgres import postgres  # noqa: F401

DIALECTS = ["sqlite", "postgresql"]
DDL = '''
CREATE TABLE singer (id integer, name text, age integer, "Home Town" text, año integer);
CREATE TABLE song (id integer, singer_id integer, title text, "order" integer);
CREATE TABLE "a"" | [^x]* \\ ::= b" ("it's ""odd""" text);
CREATE VIEW elder AS SELECT name AS who FROM singer WHERE age > 60;
'''
VALID = [
    "select*from singer",
    "\n SeLeCt\tDISTINCT name ,age\r\nFROM   singer ; ",
    "SELECT name /* who */ FROM singer -- all\nWHERE age>=3 -- end",
    "SELECT count(*)n,max(age)FROM singer WHERE(age)IN(1,2)AND name='O''x'OR NOT age=-1.5e3",
    'SELECT "Home Town", s."name", año FROM "singer" s',
    'SELECT "it\'s ""odd""" FROM "a"" | [^x]* \\ ::= b"',
    'SELECT s.*, g."order" FROM singer AS s LEFT OUTER JOIN song g ON g.singer_id = s.id',
    "SELECT who FROM singer JOIN song USING (id) CROSS JOIN elder NATURAL JOIN song x",
    "SELECT who FROM elder, (singer JOIN song ON singer.id = singer_id)",
    "SELECT age + 1 AS older FROM singer GROUP BY older ORDER BY older DESC NULLS LAST LIMIT 1 OFFSET 2",
    "SELECT n, t.n FROM singer, (SELECT count(*) AS n FROM song)t WHERE n > (SELECT t.n)",
    "SELECT (SELECT max(n) FROM song) FROM (SELECT 1 n) t GROUP BY n",
    "WITH a(x) AS (SELECT 1), b AS NOT MATERIALIZED (SELECT x FROM a) SELECT x FROM b",
    "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n) SELECT i FROM n",
    "SELECT name AS x FROM singer UNION SELECT title FROM song EXCEPT SELECT who FROM elder ORDER BY x",
    "SELECT rank() OVER w, sum(age) FILTER (WHERE age > 1) OVER (PARTITION BY name ORDER BY id"
    " ROWS BETWEEN 1 PRECEDING AND CURRENT ROW) FROM singer WINDOW w AS (ORDER BY age)",
    "SELECT CASE WHEN age IS NOT NULL THEN CAST(age AS varchar(3)) ELSE 'x' || name END FROM singer",
    "SELECT count(DISTINCT age) FROM singer s WHERE NOT EXISTS (SELECT 1 FROM song WHERE singer_id"
    " = s.id) AND age NOT BETWEEN 1 AND 2 AND name NOT LIKE 'a%' ESCAPE '!' HAVING count(*) > 0",
]
VALID_IN = {
    "sqlite": [
        'SELECT [Home Town], `name`, rowid FROM main.singer WHERE name == "a string" LIMIT 1, 2',
        "SELECT value, x'00' FROM singer, json_each(name) WHERE name GLOB 'a*' AND age NOTNULL",
        "SELECT age a FROM singer WHERE a IS NOT 3 ORDER BY name COLLATE NOCASE",
    ],
    "postgresql": [
        "SELECT DISTINCT ON (age) name::varchar(3), ARRAY[1, 2], E'\\'', $$it's$$ FROM public.singer",
        "SELECT extract(year FROM now() - INTERVAL '1 day'), now() AT TIME ZONE 'utc', DATE '2020-01-01'",
        "SELECT x FROM singer s, LATERAL (SELECT s.age AS x) t FETCH FIRST 3 ROWS ONLY",
        "SELECT i, n FROM generate_series(1, 3) WITH ORDINALITY AS g(i, n) WHERE i = ANY (SELECT 1)",
        "SELECT string_agg(name, ',' ORDER BY age), percentile_cont(0.5) WITHIN GROUP (ORDER BY age)"
        " FROM singer WHERE name ILIKE 'a' AND name !~* 'b' GROUP BY GROUPING SETS ((id), ())",
        "(SELECT left(name, 1) FROM singer LIMIT 1) UNION (SELECT trim(BOTH 'x' FROM title) FROM song)",
        "SELECT row_to_json(s) ->> 'a', substring(name FROM 1 FOR 2), age::double precision FROM singer s",
        "SELECT count(*) FROM singer GROUP BY ROLLUP (age) ORDER BY count",
        "SELECT a FROM singer s(a) WHERE a IS DISTINCT FROM 1",
    ],
}
NEVER = [
    "",
    "SELECT FROM WHERE",
    "SELECT name FROM singer WHERE",
    "SELECT (name FROM singer",
    "SELECT name FROM singer ORDER name",
    "SELECT 1; SELECT 2",
    "SELECT 1; DROP TABLE singer",
    "DELETE FROM singer",
    "WITH a AS (SELECT 1) DELETE FROM singer",
    "WITH a AS (DELETE FROM singer RETURNING id) SELECT * FROM a",
    "SELECT * INTO copy FROM singer",
    "SELECT * FROM singer FOR UPDATE",
    "SELECT name FROM singer WHERE id = $1",
    "PRAGMA user_version",
    "EXPLAIN SELECT 1",
    "SELECT '\0'",
]
UNKNOWN_TO_THE_MASK = [
    ("SELECT name FROM singers", "singers"),
    ("SELECT 'é', nope FROM singer", "nope"),
    ("SELECT s.nope FROM singer s", "s.nope"),
    ("SELECT name FROM singer WHERE id IN (SELECT id FROM song WHERE nope = 1)", "nope"),
    ("SELECT name FROM singer GROUP BY name HAVING nope", "nope"),
]
UNKNOWN_TO_THE_CHECKER = [
    ("SELECT title FROM singer", "title"),
    ("SELECT t.name FROM singer s", "t.name"),
    ("SELECT age FROM (SELECT name FROM singer) t", "age"),
    ("WITH a AS (SELECT 1 AS x) SELECT y FROM a", "y"),
]


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    path = tmp_path_factory.mktemp("sql") / "music.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(DDL)
    return Config(databases={"music": {"sqlite": path, "timeout": 30, "language": True}})


@pytest.fixture(scope="module")
def postgres_config(postgres):  # noqa: F811
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute("CREATE DATABASE music")
    with psycopg.connect(dsn := f"{postgres} dbname=music") as connection:
        connection.execute(DDL)
    return Config(databases={"music": {"postgresql": dsn, "timeout": 30, "language": True}})


@pytest.fixture(params=[(name, by) for name in DIALECTS for by in ("ddl", "database")], ids=str)
def source(request):
    name, by = request.param
    if by == "ddl":
        return LanguageSpec(name=name, ddl=DDL), Config()
    config = request.getfixturevalue("config" if name == "sqlite" else "postgres_config")
    return LanguageSpec(name=name, database="music"), config


async def test_valid_queries_pass_with_and_without_names(source):
    name = source[0].name
    for sql in await resolve(*source), await language(name):
        for query in VALID + VALID_IN[name]:
            assert await sql.check(query, final=True) is None, query
            assert in_grammar(sql, query), query


async def test_what_is_not_one_read_only_query_fails(source):
    for sql in await resolve(*source), await language(source[0].name):
        for text in NEVER:
            assert await sql.check(text, final=True), text
            assert not in_grammar(sql, text), text


async def test_an_unknown_name_is_located(source):
    sql = await resolve(*source)
    assert "singer_id" in sql.ddl
    for query, name in UNKNOWN_TO_THE_MASK + UNKNOWN_TO_THE_CHECKER:
        assert (await sql.check(query, final=True)).start == query.index(name), query
        assert in_grammar(sql, query) == ((query, name) in UNKNOWN_TO_THE_CHECKER), query


async def test_no_beginning_of_a_valid_query_is_rejected(source):
    sql = await resolve(*source)
    for query in VALID + VALID_IN[source[0].name]:
        for end in range(len(query)):
            assert await sql.check(query[:end], final=False) is None, query[:end]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    "hopeless",
    [
        "SELECT title FROM singer WHERE ",
        "SELECT name FROM singer WHERE title >",
        "SELECT * FROM (SELECT title, 'where' FROM singer ORDER ",
        "SELECT (SELECT title FROM singer WHERE age > 1) FROM elder GROUP ",
    ],
)
async def test_a_column_is_hopeless_once_no_table_can_follow(dialect, hopeless):
    sql = await language(dialect, DDL)
    rest = " 1\n" if hopeless.endswith(("WHERE ", ">")) else "BY 1\n"
    fault = await sql.check(hopeless + rest, final=False)
    start = hopeless.index("title")
    assert (fault.start, fault.blamed, fault.end) == (start, start + len("title"), len(hopeless))


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_only_a_result_that_no_table_has_is_suspected(dialect):
    sql = await language(dialect, DDL)
    assert sql.suspect_name("SELECT Name, max(nope) FROM singer") == len("SELECT Name, max(nope")
    for text in "SELECT nope", "SELECT ',nope,', NULL FROM", "SELECT n FROM (SELECT 1":
        assert sql.suspect_name(text) is None, text


async def test_only_a_virtual_table_takes_arguments(tmp_path):
    assert not in_grammar(await language("sqlite", DDL), "SELECT * FROM song(id)")
    with closing(sqlite3.connect(path := tmp_path / "notes.db")) as connection:
        connection.execute("CREATE VIRTUAL TABLE notes USING fts5 (body)")
    config = Config(databases={"d": {"sqlite": path, "language": True}})
    sql = await resolve(LanguageSpec(name="sqlite", database="d"), config)
    assert in_grammar(sql, "SELECT body FROM notes('word')")


async def test_runaway_nesting_is_a_fault_and_no_crash(source):
    sql = await resolve(*source)
    for text in "(" * 9_000 + "1" + ")" * 8_999, "1" + "+1" * 9_900, "1," * 50_000 + "1":
        assert await sql.check(f"SELECT {text}", final=True)


async def test_functions_that_touch_files_or_state_fail():
    assert await (await language("sqlite", DDL)).check("SELECT load_extension('x')", final=True)
    for call in "pg_read_file('x')", "pg_catalog.nextval('x')", "pg_sleep(9)":
        assert await (await language("postgresql")).check(f"SELECT {call}", final=True)


@pytest.mark.parametrize(
    ("query", "passes"),
    [
        ("SELECT ('s'::regclass).nextval", False),
        ("SELECT (9.0::float8).pg_sleep.length", False),
        ("SELECT x.pg_sleep FROM generate_series(1, 9) x", False),
        ("SELECT unnest.pg_read_file FROM unnest(ARRAY['x'])", False),
        ("SELECT t.nextval, t.lo_limit FROM counters t", True),
    ],
)
async def test_a_function_may_be_called_as_if_it_were_a_field(query, passes):
    violation = await (await language("postgresql")).check(query, final=True)
    assert violation is None if passes else "not read-only" in violation.message


async def test_a_query_that_doubles_with_each_cte_is_stopped():
    steps = "".join(f", t{n + 1} AS (SELECT 1 FROM t{n} a, t{n} b)" for n in range(40))
    query = f"WITH t0 AS (SELECT 1){steps} SELECT * FROM t40"
    assert await (await language("sqlite", DDL)).check(query, final=True)


async def test_ddl_cannot_touch_a_file_or_run_on(tmp_path):
    for statement in f"ATTACH '{tmp_path}/a' AS a", f"VACUUM INTO '{tmp_path}/b'":
        with pytest.raises(InvalidConstraint):
            await language("sqlite", f"CREATE TABLE t (a); {statement}")
    assert not list(tmp_path.iterdir())
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT"
    for result in "i", "count(*)":
        with pytest.raises(LimitExceeded):
            await language("sqlite", f"CREATE TABLE t AS {endless} {result} FROM n")


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_dump_serves_as_ddl(dialect):
    key = "AUTOINCREMENT" if dialect == "sqlite" else ""
    dump = f"""BEGIN; CREATE TABLE t (a integer PRIMARY KEY {key}, u text UNIQUE);
    INSERT INTO t VALUES (1, 'x'); CREATE INDEX i ON t (a); ALTER TABLE t ADD COLUMN b text;
    ALTER TABLE t RENAME TO v; COMMIT;"""
    sql = await language(dialect, dump)
    assert in_grammar(sql, "SELECT b FROM v")
    assert await sql.check("SELECT b FROM v", final=True) is None


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_bad_ddl_is_refused(dialect):
    deep = "CREATE TABLE t (a int CHECK (1" + "+1" * 90_000 + "))"
    for ddl in "", "CREATE TABLE (", "CREATE TABLE t (a\0 int)", "-- \ud7ff", deep:
        with pytest.raises(InvalidConstraint):
            await language(dialect, ddl)
    with pytest.raises(LimitExceeded):
        await language(dialect, " " * 200_001)


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_too_many_columns_for_the_mask_are_left_to_the_checker(dialect):
    columns = ", ".join(f"column_{n} text" for n in range(1_000))
    sql = await language(dialect, f"CREATE TABLE t ({columns})")
    assert in_grammar(sql, "SELECT nope FROM t")
    assert await sql.check("SELECT nope FROM t", final=True)
    assert not in_grammar(sql, "SELECT column_1 FROM nope")


async def test_a_database_for_lookups_is_not_told_from_one_that_does_not_exist(config):
    for_lookups = Config(databases={"music": {"sqlite": config.databases["music"].sqlite}})
    messages = set()
    for each in (for_lookups, Config()):
        with pytest.raises(InvalidConstraint, match="language = true") as refusal:
            await resolve(LanguageSpec(name="sqlite", database="music"), each)
        messages.add(str(refusal.value))
    assert len(messages) == 1


async def test_a_database_must_be_configured_and_reachable(config, tmp_path):
    for name, database in ("sqlite", "other"), ("postgresql", "music"):
        with pytest.raises(InvalidConstraint):
            await resolve(LanguageSpec(name=name, database=database), config)
    for name, where in ("sqlite", tmp_path / "gone.db"), ("postgresql", f"host={tmp_path}"):
        with pytest.raises(Unavailable):
            await resolve(
                LanguageSpec(name=name, database="d"),
                Config(databases={"d": {name: where, "language": True}}),
            )
