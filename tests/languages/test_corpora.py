"""The grammars on public corpora and on their own random output, and the worked schemas."""

import json
import random
from importlib.resources import files

import jsonschema_rs
import pytest
import xgrammar as xgr

from loadtest.harness.data import DATA, read
from loadtest.languages import humaneval, in_grammar, language, spider

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data is absent")
dialects = pytest.mark.parametrize("dialect", ["sqlite", "postgresql"])

WORDS = """SELECT DISTINCT FROM WHERE GROUP BY HAVING ORDER LIMIT JOIN LEFT ON AS AND OR NOT IN IS
NULL LIKE BETWEEN UNION WITH CASE WHEN THEN ELSE END EXISTS DESC a b t.a count( ( ) ) ,
* + = < 1 'x'"""


@needs_data
@dialects
async def test_spider_gold_queries_pass_with_their_ddl(dialect):
    cases = await spider(dialect)
    assert all(in_grammar(sql, query) for sql, query in cases[::3])
    faults = [await sql.check(query, final=True) for sql, query in cases]
    # Spider has a JOIN without ON, which is not PostgreSQL.
    assert sum(map(bool, faults)) <= (dialect == "postgresql")


@needs_data
async def test_humaneval_solutions_pass():
    python = await language("python")
    for text in humaneval():
        assert in_grammar(python, text), text
        assert await python.check(text, final=True) is None, text


@needs_data
@dialects
async def test_the_grammar_agrees_with_the_parser_on_damaged_queries(dialect):
    sql, rng = await language(dialect), random.Random(0)
    masked = []
    for row in read("spider/train_sql.jsonl")[::5]:
        words = row["query"].replace('"', "'").split()
        words[rng.randrange(len(words))] = rng.choice([*WORDS.split(), ""])
        text = " ".join(words)
        if await sql.check(text, final=True) is None:
            assert in_grammar(sql, text), text
        else:
            masked.append(not in_grammar(sql, text))
    assert sum(masked) / len(masked) > 0.9


@dialects
async def test_what_the_grammar_generates_mostly_parses(dialect):
    sql, rng = await language(dialect), random.Random(0)
    vocabulary = [f" {word}" for word in WORDS.split()]
    compiled = xgr.GrammarCompiler(xgr.TokenizerInfo([]), max_threads=1).compile_grammar(sql.ebnf)
    parsed = []
    while len(parsed) < 150:
        matcher, text = xgr.GrammarMatcher(compiled, terminate_without_stop_token=True), ""
        for word in rng.choices(vocabulary, k=100):
            text += word if matcher.accept_string(word) else ""
            if matcher.is_terminated() and len(text.split()) > 4:
                parsed.append(await sql.check(text, final=True) is None)
                break
    assert sum(parsed) / len(parsed) > 0.8


@pytest.mark.parametrize("name", ["sentiment", "helpdesk", "invoice", "explained-label"])
def test_a_worked_schema_fits_its_own_example(name):
    schema = json.loads((files("gadserve") / "grammars" / f"{name}.json").read_text("utf-8"))
    for example in schema["examples"]:
        jsonschema_rs.validate(schema, example)
