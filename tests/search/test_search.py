"""The draws against enumerated answers, on toy models."""

import asyncio
import json
import math
import random
from functools import partial
from itertools import product

import pytest
from gadserve.config import Config
from gadserve.constraint.spec import Spec
from gadserve.errors import BudgetExhausted, ChecksFailed, CutShort, TooFewTokens
from gadserve.languages import LanguageSpec, resolve
from gadserve.rollout.settings import Stopping
from gadserve.sampler.rows import Shaping

from loadtest.harness.offline import Engine
from tests.support import toy
from tests.support.toy import ALPHA, choice_spec, closed, content, p_value, posterior, schema_spec

STRINGS = ["a", "ab", "aba", "abba", "b", "bab", "baba"]
SPEC = choice_spec(STRINGS)
LIKED = [b"a", b"b", b"ab", b"ba", b"c"]
MODEL = toy.random_model(1, LIKED)


async def draws(engine, count, alignment, model=MODEL, spec=SPEC, **settings):
    """Separate requests, each with a tree of its own."""
    fields = {"alignment": alignment}
    return [(await engine.answer(model, spec, fields, seed=i, **settings))[0] for i in range(count)]


@pytest.mark.parametrize("temperature", [1.0, 0.6])
@pytest.mark.parametrize("mode", ["exact", "auto"])
async def test_draws_match_the_posterior(engine, mode, temperature):
    found = await draws(engine, 1000, {"mode": mode}, temperature=temperature)
    assert all(choice.exact for choice in found)
    assert p_value([*map(content, found)], posterior(MODEL, STRINGS, temperature)) > ALPHA


async def test_masking_is_caught_as_biased(engine):
    found = await draws(engine, 1000, {"mode": "mask"})
    assert not any(choice.exact for choice in found)
    assert p_value([*map(content, found)], posterior(MODEL, STRINGS)) < ALPHA


async def test_choices_of_one_request_are_independent_and_share_the_work(engine):
    found = await engine.answer(MODEL, SPEC, {"alignment": {"mode": "exact"}}, n=2000, seed=0)
    texts, truth = [*map(content, found)], posterior(MODEL, STRINGS)
    pairs = {a + "," + b: truth[a] * truth[b] for a, b in product(truth, truth)}
    assert p_value([",".join(texts[i : i + 2]) for i in range(0, 2000, 2)], pairs) > ALPHA
    assert sum(choice.report["alignment"]["tokens"] for choice in found) < 100


@pytest.mark.parametrize("mode", ["exact", "auto"])
async def test_draws_flagged_exact_are_so_under_a_tight_budget(engine, mode):
    flagged, tries = [], 2000
    for seed in range(tries):
        try:
            fields = {"alignment": {"mode": mode, "budget": 3}}
            (choice,) = await engine.answer(MODEL, SPEC, fields, seed=seed)
            flagged += [content(choice)] * choice.exact
        except BudgetExhausted:
            assert mode == "exact"
    assert 200 < len(flagged) < 0.9 * tries
    assert p_value(flagged, posterior(MODEL, STRINGS)) > ALPHA


async def test_scouts_leave_a_long_search_exact(engine):
    model = toy.random_model(3, [*LIKED, *(bytes([byte]) for byte in b"defghijklmnop")])
    strings = ["".join(each) for each in product("ab", repeat=4)]
    found = await draws(engine, 300, {"mode": "exact"}, model, choice_spec(strings))
    assert sum(choice.report["alignment"]["rollouts"] > 8 for choice in found) > 200
    assert p_value([*map(content, found)], posterior(model, strings)) > ALPHA


async def test_exact_json_is_conditioned_on_its_checks(engine):
    model = toy.scripted({f'{{"a":{a},"b":{b}}}': a * a * b for a in (1, 2, 3) for b in (1, 2)})
    digit = {"enum": [1, 2, 3]}
    schema = closed(a=digit, b=digit | {"x-check": {"rule": "self != 1"}})
    fields = {"alignment": {"mode": "exact"}, "retries": 10}
    spec = schema_spec(schema, compact=True)
    texts = [content((await engine.answer(model, spec, fields, seed=i))[0]) for i in range(300)]
    assert p_value(texts, {f'{{"a":{a},"b":2}}': a * a / 14 for a in (1, 2, 3)}) > ALPHA


async def test_learned_values_make_one_pass_nearly_right(engine, monkeypatch):
    seeds = random.Random(0)  # A request's own seed would turn learning off.
    monkeypatch.setattr(
        "gadserve.answer.choices.Random", lambda seed: random.Random(seed or seeds.random())
    )
    truth, one_pass = posterior(MODEL, STRINGS), {"alignment": {"budget": 0, "learn": False}}

    async def error(scope):
        found = [(await engine.answer(MODEL, SPEC, one_pass, scope=scope))[0] for _ in range(1000)]
        assert {choice.report["alignment"]["rollouts"] for choice in found} == {1}
        return toy.distance([*map(content, found)], truth)

    for _ in range(300):
        await engine.answer(MODEL, SPEC, scope="taught")
    assert await error("taught") < await error("another salt") / 2


@pytest.mark.parametrize("seed", range(20))
async def test_temperature_zero_takes_the_path_of_least_regret(engine, seed):
    model = toy.random_model(seed, LIKED, spread=2)
    (choice,) = await engine.answer(model, SPEC, temperature=0, seed=0)
    found = sum(node.step.score for node in choice.candidate.nodes)
    assert found == pytest.approx(
        max(s for _, s in toy.paths(model, STRINGS, greedy=True)), abs=1e-3
    )


async def test_a_valid_greedy_answer_is_unchanged_whatever_was_learned(engine):
    for _ in range(30):
        await engine.answer(toy.scripted({"abbx": 9, "b": 1}), SPEC, temperature=0, scope="greedy")
    model = toy.scripted({"abba": 0.6, "b": 0.4})
    (choice,) = await engine.answer(model, SPEC, temperature=0, scope="greedy")
    assert content(choice) == "abba"
    assert choice.report["alignment"]["tokens"] == 5


async def test_the_horizon_bounds_how_far_back_a_loss_reaches(engine):
    model, spec = toy.scripted({"aaaaax": 99, "bbbbbb": 1}), choice_spec(["aaaaaa", "bbbbbb"])
    far = await draws(engine, 20, {"horizon": 5}, model, spec, temperature=0)
    near = await draws(engine, 20, {"horizon": 3}, model, spec, temperature=0)
    assert ({*map(content, far)}, {*map(content, near)}) == ({"bbbbbb"}, {"aaaaaa"})


async def test_probabilities_pool_every_tokenisation(engine):
    (choice,) = await engine.answer(MODEL, SPEC, {"alignment": {"probabilities": True}}, seed=0)
    found = choice.report["alignment"]["probabilities"]
    assert found == pytest.approx(posterior(MODEL, STRINGS), abs=0.01)


async def test_probabilities_of_a_field_pool_its_spellings(engine):
    model = toy.scripted({'{"k":"x"}': 2, '{"k": "x"}': 3, '{"k" : "y"}': 4, '{"k": "z"}': 1})
    spec = schema_spec(closed(k={"enum": ["x", "y", "z", "never"]}))
    (choice,) = await engine.answer(model, spec, {"alignment": {"probabilities": True}}, seed=0)
    expected = {"x": 0.5, "y": 0.4, "z": 0.1, "never": 0}
    assert choice.report["alignment"]["probabilities"] == {"/k": pytest.approx(expected, abs=0.01)}


async def test_votes_pool_parsed_answers(engine):
    model = toy.scripted({'{"k":1}': 35, '{"k": 1}': 35, '{"k":  2}': 40})
    spec = schema_spec(closed(k={"type": "integer"}))
    voted = await draws(engine, 5, {"votes": 63}, model, spec, temperature=0)
    assert [json.loads(content(choice)) for choice in voted] == [{"k": 1}] * 5


async def test_log_mass_is_the_probability_of_the_constraint(engine):
    model = toy.scripted({"ab": 0.01, "b": 0.01, "no": 0.98})
    (choice,) = await engine.answer(model, SPEC, seed=0)
    assert choice.report["alignment"]["log_mass"] == pytest.approx(math.log(0.02), abs=0.01)


async def test_auto_has_no_pull_toward_empty_answers(engine):
    """Every item costs the model a key that it would not have written."""
    model = toy.scripted({"[]": 1, '[{"x":1}]': 9})
    spec = schema_spec({"type": "array", "items": closed(k={"const": 1})})
    for _ in range(30):
        await engine.answer(model, spec, scope="lists")
    found = [content((await engine.answer(model, spec, scope="lists"))[0]) for _ in range(200)]
    assert found.count("[]") < 45
    assert {*map(content, await draws(engine, 10, {"mode": "exact"}, model, spec))} == {"[]"}


async def test_long_free_text_costs_what_masking_does(engine):
    text = '{"k":"' + "lorem ipsum " * 50 + '"}'
    spec = schema_spec(closed(k={"type": "string"}))
    (choice,) = await engine.answer(toy.scripted({text: 1}), spec, max_tokens=1000)
    assert (content(choice), choice.report["alignment"]["tokens"]) == (text, len(text))


async def test_drafts_save_steps_and_change_no_draw(engine):
    model = toy.scripted({f'{{"requires_human": {flag}}}': 1 for flag in ("true", "false")})
    spec, runs = schema_spec(closed(requires_human={"type": "boolean"})), {}
    for drafts in (False, True):
        before = engine.steps
        texts = [*map(content, await draws(engine, 30, {}, model, spec, drafts=drafts))]
        runs[drafts] = (texts, engine.steps - before)
    assert runs[True][0] == runs[False][0]
    assert len(set(runs[True][0])) == 2
    assert runs[True][1] < runs[False][1] / 2


async def test_a_repeated_run_is_drafted_without_a_tracker(engine):
    text = "lorem ipsum dolor, " * 12
    spec, before = Spec("regex", "[a-z, ]+", tracked=False), engine.steps
    (choice,) = await engine.answer(toy.scripted({text: 1}), spec, max_tokens=300)
    assert content(choice) == text
    assert engine.steps - before < len(text) / 2


async def test_grammars_used_once_count_in_full_against_the_cache(engine):
    constraints, engine = engine.constraints, Engine(engine.vocabulary)
    engine.constraints = constraints
    before = engine.host._grammars.size
    spec = schema_spec(closed(once={"type": "string"}))
    await engine.answer(toy.scripted({'{"once":"a"}': 1}), spec, {"alignment": {"mode": "mask"}})
    held = engine.host._grammars.get(spec.key()).masker.result().memory()
    assert engine.host._grammars.size - before >= held


async def test_a_grammar_without_a_tracker_is_loaded_once_for_all_prefills(engine):
    constraints = engine.constraints
    constraint = await constraints.get(Spec("grammar", 'root ::= "once"', tracked=False), "test")
    load = partial(constraints.masker, constraint, engine.vocabulary)
    one, other = await asyncio.gather(load(), load())
    assert one is other is await load()
    assert one.accepts(b"once")


async def query(engine, texts, prompt="", max_tokens=64, **fields):
    language = {"name": "sqlite", "ddl": "CREATE TABLE t (a, b); CREATE TABLE u (c)"}
    ebnf = (await resolve(LanguageSpec(**language), Config())).ebnf
    spec = Spec("grammar", ebnf, tracked=False, ours=True)
    fields["language"] = language
    given = {"seed": 0, "temperature": 0, "prompt": prompt, "max_tokens": max_tokens}
    (choice,) = await engine.answer(toy.scripted(texts), spec, fields, **given)
    return content(choice), [repair["was"] for repair in choice.report["verification"]["repairs"]]


async def test_a_column_that_no_table_has_is_revised(engine):
    texts = {f"SELECT x FROM t WHERE {n}": 9 for n in range(9)} | {"SELECT a FROM t": 1}
    answer, repaired = await query(engine, texts)
    assert answer == "SELECT a FROM t" and repaired[0].startswith("SELECT x FROM t")


async def test_a_name_that_the_mask_changed_is_listed_as_a_repair(engine):
    texts = {"SELECT a FROM ts": 9, "SELECT a FROM t": 1}
    assert await query(engine, texts) == ("SELECT a FROM t", ["SELECT a FROM ts"])


@pytest.mark.parametrize("max_tokens", [48, 2000])
async def test_a_query_that_runs_on_past_an_unknown_name_is_refused_for_that_name(
    engine, max_tokens
):
    texts, steps = {"SELECT a FROM ts": 9, "SELECT a FROM t" + " JOIN u" * 200: 1}, engine.steps
    with pytest.raises(ChecksFailed, match="no such table: ts"):
        await query(engine, texts, max_tokens=max_tokens)
    assert engine.steps - steps < 400


async def test_a_query_that_is_only_long_is_cut_short(engine):
    with pytest.raises(CutShort):
        await query(engine, {"SELECT a FROM t WHERE b IN (" + "1, " * 40 + "2)": 1})


@pytest.mark.parametrize(
    "other", ["SELECT a FROM t WHERE b = 7", "SELECT count(b) FROM t GROUP BY a HAVING b > a"]
)
async def test_a_repair_that_asks_another_question_is_refused(engine, other):
    with pytest.raises(ChecksFailed, match="no such column: x") as refusal:
        await query(engine, {"SELECT x FROM t": 9, other: 1})
    assert refusal.value.details["candidate"] == "SELECT x FROM t"


async def test_a_repair_may_use_a_value_of_the_prompt(engine):
    texts = {"SELECT x FROM t WHERE b": 9, "SELECT a FROM t WHERE b = 7": 1}
    assert (await query(engine, texts, "Rows of 7?"))[0] == "SELECT a FROM t WHERE b = 7"
    with pytest.raises(ChecksFailed):
        await query(engine, texts, "Rows of 17?")


async def test_a_column_of_another_table_costs_the_budget_and_no_retry(engine):
    texts = {f"SELECT c FROM t{end}": 90 for end in ("", ";", " x", " y")} | {"SELECT a FROM t": 1}
    assert (await query(engine, texts, retries=1))[0] == "SELECT a FROM t"
    with pytest.raises(ChecksFailed):
        await query(engine, texts, retries=0)


async def test_a_valid_greedy_query_is_not_suspected(engine):
    derived = "SELECT x FROM t, (SELECT 1 x)"
    assert await query(engine, {derived: 2, "SELECT a FROM t": 1}) == (derived, [])


async def test_top_k_applies_among_the_allowed_tokens(engine):
    model, spec = toy.scripted({"x": 50, "a": 4, "b": 2, "c": 1}), choice_spec(["a", "b", "c"])
    found = await draws(engine, 300, {"mode": "exact"}, model, spec, shaping=Shaping(top_k=2))
    assert p_value([*map(content, found)], {"a": 2 / 3, "b": 1 / 3}) > ALPHA


NESTED = closed(
    rows={
        "type": "array",
        "items": closed(name={"type": "string", "minLength": 2}, n={"type": "integer"}),
    },
    day={"type": "string", "format": "date"},
)
LONG = json.dumps(
    {"rows": [{"name": "é\n🚀 long", "n": 123456}] * 9, "day": "2024-02-29"}, ensure_ascii=False
)


@pytest.mark.parametrize("max_tokens", range(26, 120, 3))
async def test_the_guard_closes_the_document_in_time(engine, max_tokens):
    (choice,) = await engine.answer(
        toy.scripted({LONG: 1}), schema_spec(NESTED), max_tokens=max_tokens
    )
    assert json.loads(content(choice)).keys() == {"rows", "day"}
    assert len(choice.candidate.nodes) - 1 + len(choice.candidate.ending.closing) <= max_tokens
    assert not choice.exact


async def test_too_few_tokens_are_refused_with_the_number_needed(engine):
    with pytest.raises(TooFewTokens, match="needs 25 tokens"):
        await engine.answer(toy.scripted({LONG: 1}), schema_spec(NESTED), max_tokens=24)
    await engine.answer(toy.scripted({LONG: 1}), schema_spec(NESTED), max_tokens=25)


async def test_on_length_error_closes_nothing(engine):
    with pytest.raises(CutShort):
        await engine.answer(toy.scripted({LONG: 1}), schema_spec(NESTED), {"on_length": "error"})


async def test_a_stop_string_ends_a_text_only_where_it_is_valid(engine):
    model = toy.scripted({"a.b.c.d": 1})
    (choice,) = await engine.answer(
        model, Spec("regex", r"a\.b.*"), stopping=Stopping(strings=(".",))
    )
    assert content(choice) == "a.b"
    model, spec = toy.scripted({'{"k":"a.b"}': 1}), schema_spec(closed(k={"type": "string"}))
    (choice,) = await engine.answer(
        model, spec, stopping=Stopping(strings=(".", "}"), tokens=(ord("b"),))
    )
    assert content(choice) == '{"k":"a.b"}'


async def test_min_tokens_holds_the_end_back_only_while_the_text_can_go_on(engine):
    model = toy.scripted({"a": 1})
    assert (
        content(
            (await engine.answer(model, Spec("regex", "a+"), stopping=Stopping(min_tokens=4)))[0]
        )
        == "aaaa"
    )
    assert (
        content(
            (await engine.answer(model, Spec("regex", "a"), stopping=Stopping(min_tokens=4)))[0]
        )
        == "a"
    )


async def test_template_markup_is_never_text(engine):
    def model(prefix):
        row = toy.scripted({'"ok"': 1})(prefix).copy()
        row[toy.END - 1] = 20
        return row

    (choice,) = await engine.answer(model, schema_spec({"type": "string"}))
    assert content(choice) == '"ok"'


async def test_a_model_that_can_write_nothing_valid_gets_an_error(engine):
    def model(prefix):
        row = MODEL(prefix).copy()
        row[toy.END] = -math.inf
        return row

    with pytest.raises(ChecksFailed, match="No text"):
        await engine.answer(model, choice_spec(["a", "b"]))
    assert not engine.host
