"""Guesses follow the model's own layout and spelling, and keep nothing that a user wrote."""

import json

import pytest
from gadserve.config import Config
from gadserve.constraint.spec import Spec
from gadserve.languages import LanguageSpec, resolve
from gadserve.rollout.records import Records, Source
from gadserve.rollout.runs import Runs

from loadtest.harness.offline import Engine
from tests.support import toy
from tests.support.toy import closed, content, schema_spec

SQL = {"language": {"name": "sqlite", "ddl": "CREATE TABLE singer (name TEXT, age INTEGER)"}}


@pytest.fixture
def fresh(engine):
    fresh = Engine(engine.vocabulary)
    fresh.constraints = engine.constraints
    return fresh


async def steps(engine, text, spec, fields=None, **settings):
    before = engine.steps
    model = toy.scripted({text: 1})
    (choice,) = await engine.answer(model, spec, fields, max_tokens=256, **settings)
    assert content(choice) == text
    return engine.steps - before


async def test_a_rare_indentation_is_drafted_once_its_first_line_shows_it(fresh):
    document = dict.fromkeys("abcdef", True)
    spec = schema_spec(closed(**{key: {"type": "boolean"} for key in document}))
    usual, rare = (json.dumps(document, indent=indent) for indent in (2, 4))
    counts = [await steps(fresh, text, spec) for text in [usual, usual, usual, rare] * 8]
    assert counts[-1] <= counts[-2] + 2 < len(rare) / 8


async def test_a_quote_is_drafted_as_the_model_has_spelt_it_before(fresh):
    """The vocabulary has `ab` and `ba`, which this model never writes."""
    passage = "abab baba abba baab abab"
    spec = schema_spec(
        closed(a={"type": "string"}, q={"type": "string", "x-check": {"quote": {"of": "text"}}})
    )
    fields = {"context": {"text": passage}}
    short, long = (
        json.dumps({"a": passage, "q": quote}, separators=(",", ":")) for quote in ("abab", passage)
    )
    counts = [await steps(fresh, text, spec, fields, seed=0) for text in (short, long)]
    assert counts[1] <= counts[0] + 4


async def test_the_end_of_a_short_string_is_drafted_with_what_follows(fresh):
    spec, letters = schema_spec(closed(**{key: {"type": "string"} for key in "abc"})), "DEFGHIJKLM"
    for first in range(8):
        text = json.dumps(dict(zip("abc", letters[first:], strict=False)))
        count = await steps(fresh, text, spec)
    assert count <= 4  # One for each letter, and one for the end.


async def test_a_new_schemas_gaps_are_drafted_from_those_of_others(fresh):
    counts = []
    for key in ("first", "second", "third", "fourth"):
        spec = schema_spec(closed(**{key: {"const": True}}))
        counts.append(await steps(fresh, json.dumps({key: True}, indent=4), spec))
    assert counts[-1] <= 3 < counts[0]


def test_the_first_listed_of_some_tokens_is_found():
    runs = Runs([4, 9, 7, 3, 9], vocabulary_size=50)
    assert [runs.earliest(tokens) for tokens in ([3, 7, 8], [8], [])] == [7, None, None]


async def test_a_programs_usual_pairs_save_steps_and_hold_no_values(fresh):
    ebnf = (await resolve(LanguageSpec(**SQL["language"]), Config())).ebnf
    spec = Spec("grammar", ebnf, tracked=False, ours=True)
    query = "SELECT name FROM singer WHERE age = 97531;"
    counts = [await steps(fresh, query, spec, SQL) for _ in range(6)]
    assert counts[-1] < 0.7 * counts[0]
    (habits,) = fresh.host._habits.values()
    pairs = {key[1]: habit for key, habit in habits._by_key.items() if isinstance(key, tuple)}
    held = {*pairs, *(token for habit in pairs.values() for token in habit.counts)}
    assert held >= {*b"SELECT"}
    assert held.isdisjoint(b"97531")


@pytest.mark.parametrize(
    ("read", "draft", "found"),
    [
        ([1, 2, 3, 1], [], (Source.RUN_1, 2)),
        ([5, 1, 2, 7, 1, 3, 5], [1], (Source.RUN_2, 2)),
        ([*range(20), *range(14)], [], (Source.RUN_12, 14)),
        ([1, 99, 1], [], None),  # An image's placeholder may lie beyond the vocabulary.
        ([1, 2, 3], [], None),
        ([], [], None),
    ],
)
def test_the_longest_run_says_what_follows(read, draft, found):
    assert Runs(read, vocabulary_size=50).following(draft) == found


def test_a_record_soon_leaves_its_first_chance_and_follows_a_change():
    record = Records()[Source.RUN_1, 0]
    for _ in range(12):
        record.count(right=True)
    assert record.chance > 0.75
    for _ in range(200):
        record.count(right=False)
    assert record.chance < 0.05
