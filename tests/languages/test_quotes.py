"""SQLite's double quotes: a string where a value stands, and a name elsewhere."""

import pytest
from gadserve.config import Config
from gadserve.languages import LanguageSpec, resolve

DDL = 'CREATE TABLE t (id INTEGER, name TEXT, "Home Town" TEXT)'


async def check(text, final=True):
    sql = await resolve(LanguageSpec(name="sqlite", ddl=DDL), Config())
    return await sql.check(text, final=final)


@pytest.mark.parametrize(
    "query",
    [
        'SELECT "name", "Home Town" AS "a`b""c" FROM "t" ORDER BY "a`b""c"',
        'SELECT id FROM t WHERE name = "Smith" OR "name" != "it\'s" OR name NOT LIKE "%a%"',
        'SELECT id FROM t WHERE "Smith" = name OR "Smith" = t.name OR "Smith" = "name"',
        'SELECT id FROM t WHERE name IN ("a", "b") AND name BETWEEN "a" AND "b"',
        'SELECT id FROM t WHERE name IS NOT "a" AND "b" NOT IN (SELECT name FROM t)',
        'SELECT CASE name WHEN "a" THEN "b" ELSE "c" END, "Dr " || name FROM t',
        'SELECT strftime("%Y", name), coalesce(name, "none"), date("now") FROM t',
        'SELECT * FROM (VALUES ("a", "b"), ("c", "d"))',
        'SELECT \'"nope"\' /* "nope" */ FROM t',
    ],
)
async def test_a_value_may_stand_in_double_quotes(query):
    assert await check(query) is None


@pytest.mark.parametrize(
    "query",
    [
        'SELECT "nope"',
        'SELECT "Home Town", "nope" FROM t',
        'SELECT count("nope") FROM t',
        'SELECT id FROM t WHERE "nope" = "Smith"',
        'SELECT id FROM t WHERE id BETWEEN 1 AND 2 AND "nope" IN (1, 2)',
        'SELECT id FROM t WHERE id IN (SELECT id, "nope" FROM t)',
        'SELECT id FROM t GROUP BY id, "nope"',
        'SELECT id FROM t ORDER BY "nope" DESC',
    ],
)
async def test_a_column_in_double_quotes_must_exist(query):
    fault = await check(query)
    assert fault.message == "no such column: nope"
    assert query[fault.start : fault.blamed] == '"nope"'


async def test_a_word_is_not_hopeless_while_it_may_yet_be_a_value():
    assert await check('SELECT id FROM t WHERE "Smith"\n', final=False) is None
    query = 'SELECT id FROM t WHERE "nope" = 1 AND id > 2 ORDER BY id\n'
    fault = await check(query, final=False)
    assert query.index("AND") < fault.end < len(query)
