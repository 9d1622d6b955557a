"""The checks, alone and within decoding, on scripted models."""

import json
import subprocess
import sys
from typing import Annotated

import pytest
from gadserve import In, OnFail, Quote, Sum
from gadserve.answer.compiled import CompiledRequest
from gadserve.answer.samples import judge_texts
from gadserve.checks import custom
from gadserve.checks.base import Sources
from gadserve.constraint.spec import Spec
from gadserve.errors import ChecksFailed, InvalidConstraint, LimitExceeded
from gadserve.request.options import Options
from gadserve.request.parsed import ParsedRequest
from prometheus_client import REGISTRY
from pydantic import BaseModel, field_validator

from tests.support import toy
from tests.support.toy import ALPHA, closed, content, p_value, schema_spec, scripted

PASSAGES = {
    "a": 'Refunds take  five\nworking days. Say "hi" \\ 🚀.',
    "b": "退款需要五天。 धनवापसी में पाँच दिन",
}
CITATION = closed(
    source={"type": "string", "x-check": {"in": "passages"}},
    quote={"type": "string", "x-check": {"quote": {"of": "passages", "by": "source"}}},
)
RECEIPT = closed(
    prices={"type": "array", "items": {"type": "number"}},
    total={"type": "number", "x-check": {"sum": "$.prices[*]"}},
)


def dumps(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


async def prepare(engine, schema, context=None):
    context = {"passages": PASSAGES} if context is None else context
    ask = ParsedRequest(Options(context=context), Sources(context), "test")
    return await CompiledRequest.prepare(ask, schema_spec(schema), engine.constraints)


async def review(engine, schema, document, context=None):
    text = document if isinstance(document, str) else dumps(document)
    return await (await prepare(engine, schema, context)).review()(text.encode(), final=True)


async def ask(engine, texts, schema, fields=None, **settings):
    fields = {"context": {"passages": PASSAGES}} | (fields or {})
    settings = {"max_tokens": 300, "seed": 0} | settings
    return (await engine.answer(scripted(texts), schema_spec(schema), fields, **settings))[0]


def checked(check, **siblings):
    return closed(**{name: {} for name in siblings}, x={"x-check": check})


@pytest.mark.parametrize(
    ("source", "quote", "mask", "span"),
    [
        ("a", "five working days", True, (14, 31)),
        ("a", "take  five\nworking", True, (8, 26)),
        ("a", 'Say "hi" \\ 🚀', True, (33, 45)),
        ("b", "需要五天", True, (2, 6)),
        ("b", "पाँच दिन", True, (20, 28)),
        ("a", "efund", False, None),
        ("b", "पाँ", False, None),
        ("a", "six working days", False, None),
        ("b", "five working days", False, None),
        ("c", "five", False, None),
        ("a", "", False, None),
        ("a", " ", False, None),
    ],
)
async def test_quotes_in_the_mask_and_in_the_checker(engine, source, quote, mask, span):
    document = {"source": source, "quote": quote}
    compiled = await prepare(engine, CITATION)
    (result,) = await judge_texts(compiled, [dumps(document)], engine.constraints.sandbox)
    assert (result["grammar"], result["checker"]) == (mask, span is not None)
    expected = (
        [{"path": "/quote", "source": source, "start": span[0], "end": span[1]}] if span else []
    )
    assert (await review(engine, CITATION, document)).spans == expected


@pytest.mark.parametrize(
    ("check", "document", "holds"),
    [
        ({"sum": "$.a[*]"}, '{"a":[0.1,0.2],"x":0.3}', True),
        ({"sum": "$.a[*]"}, '{"a":[0.1,0.2],"x":0.30000000000000004}', False),
        ({"sum": "$.a[*].p", "minus": "$.b"}, '{"a":[{"p":5},{"p":null}],"b":2,"x":3}', True),
        ({"sum": "$.a[?@.p > 1.5].p"}, '{"a":[{"p":1.25},{"p":2.5}],"x":2.5}', True),
        ({"sum": "$.a", "tolerance": 0.01}, '{"a":[1],"x":1.01}', True),
        ({"sum": "$.a", "tolerance": 0.01}, '{"a":[1],"x":1.011}', False),
        ({"sum": "$.a[*]"}, '{"a":["one"],"x":1}', False),
        ({"sum": "$.a[*]"}, '{"a":[1],"x":null}', True),
        ({"equals": "$.a[0]"}, '{"a":[1],"x":1.0}', True),
        ({"equals": "$.a"}, '{"a":1,"x":true}', False),
        ({"equals": "$.a.missing"}, '{"a":{},"x":1}', False),
        ({"in": "ids"}, '{"x":7}', True),
        ({"in": "ids"}, '{"x":"7"}', False),
        ({"in": "ids"}, '{"x":true}', False),
        ({"quote": {"of": "text", "match": "exact"}}, '{"x":"a b"}', False),
        ({"quote": {"of": "text"}}, '{"x":"a b"}', True),
        ({"rule": "self == parent.a + parent.b"}, '{"a":0.1,"b":0.2,"x":0.3}', True),
        ({"rule": "self == parent.a * parent.b"}, '{"a":3,"b":1.1,"x":3.3}', True),
        ({"rule": "parent.a == null || self > 1"}, '{"a":"s","x":1}', False),
        ({"rule": "self in context.ids && root.a.all(i, i < self)"}, '{"a":[2],"x":7}', True),
        ({"rule": "self.size() > 1"}, '{"x":3}', False),
        ({"rule": "self"}, '{"x":1}', False),
        ({"language": {"name": "python"}}, '{"x":"print(1)"}', True),
        ({"language": {"name": "python"}}, '{"x":"print(y)"}', False),
    ],
)
async def test_checks(engine, check, document, holds):
    schema = checked(check, **{name: 0 for name in json.loads(document) if name != "x"})
    outcome = await review(engine, schema, document, {"ids": [1, 7], "text": "a  b"})
    assert [(v.path, v.check) for v in outcome.violations] == [("/x", next(iter(check)))] * (
        not holds
    )


async def test_a_costly_rule_fails_instead_of_running_on(engine):
    rule = "self.all(a, self.all(b, self.all(c, self.all(d, true))))"
    outcome = await review(engine, checked({"rule": rule}), {"x": list(range(200))})
    assert "costs more" in outcome.violations[0].message


@pytest.mark.parametrize(("value", "holds"), [(3, True), (4999, True), (5000, False)])
async def test_a_rule_goes_through_thousands_of_items(engine, value, holds):
    context = {"items": [{"id": n} for n in range(5000)], "unread": 10**30}
    for rule in ("context.items.exists(i, i.id == self)", "!context.items.all(i, i.id != self)"):
        outcome = await review(engine, checked({"rule": rule}), {"x": value}, context)
        assert [v.message for v in outcome.violations] == [f"The rule is false: {rule}"] * (
            not holds
        )


async def test_a_rule_that_runs_out_of_time_on_the_context_is_the_requests_fault(engine):
    rule = "context.n.all(a, context.n.all(b, context.n.all(c, self > 0)))"
    with pytest.raises(LimitExceeded) as refusal:
        await review(engine, checked({"rule": rule}), {"x": 1}, {"n": list(range(200))})
    assert refusal.value.param == "context"


@pytest.mark.parametrize(
    "check",
    [
        *({"nope": 1}, {"quote": {}}, {"quote": {"of": "absent"}}, {"in": "absent"}, {"sum": "a["}),
        *({"rule": "self >"}, {"rule": "other > 1"}, {"rule": "context.absent > 1"}, "quote"),
        *(
            {"lookup": "absent"},
            {"on_fail": "ignore"},
            {"tolerance": 1},
            {"language": {"name": "c"}},
        ),
    ],
)
async def test_a_bad_check_is_refused_with_its_place(engine, check):
    with pytest.raises(InvalidConstraint, match="#/properties/x/x-check"):
        await prepare(engine, checked(check))


async def test_checks_follow_references_alternatives_and_arrays(engine):
    cited = {"anyOf": [{"$ref": "#/$defs/c"}, {"type": "null"}]}
    rows = {"type": "array", "items": {"type": "array", "items": cited}}
    document = {
        "rows": [[None], [{"source": "a", "quote": "five"}, {"source": "a", "quote": "six"}]]
    }
    outcome = await review(engine, closed(rows=rows) | {"$defs": {"c": CITATION}}, document)
    assert [violation.path for violation in outcome.violations] == ["/rows/1/1/quote"]


async def test_one_passing_alternative_is_enough(engine):
    schema = {"anyOf": [{"x-check": {"rule": f"self == {n}"}} for n in (1, 2)]}
    assert [bool((await review(engine, schema, n)).failures) for n in (1, 2, 3)] == [
        False,
        False,
        True,
    ]


async def test_a_true_citation_costs_one_pass_and_says_what_was_overruled(engine):
    wanted = dumps({"source": "a", "quote": "Refunds take nine days"})
    choice = await ask(engine, {wanted: 1}, CITATION)
    report = choice.report["verification"]
    assert json.loads(content(choice))["quote"].startswith("Refunds take ")
    assert (report["attempts"], report["overruled"], len(report["spans"])) == (1, ["/quote"], 1)
    faithful = await ask(engine, {dumps({"source": "a", "quote": "five working"}): 1}, CITATION)
    assert faithful.report["verification"]["overruled"] == []


ANIMALS = {"context": {"passages": {"a": "The cat sat", "b": "The dog ran", "c": "A hen"}}}
# The model mostly names the first passage, whichever it copies from.
MISNAMED = {
    dumps({"source": source, "quote": quote}): odds
    for source, quote, odds in [
        *(("a", "The dog ran", 70), ("a", "The cat sat", 6), ("a", "A hen", 4)),
        *(("b", "The dog ran", 12), ("b", "The cat sat", 2), ("c", "A hen", 6)),
    ]
}


@pytest.mark.parametrize("id_schema", [CITATION["properties"]["source"], {"enum": [*"abc"]}])
@pytest.mark.parametrize(("mode", "aligned"), [("auto", True), ("mask", False)])
async def test_an_id_is_weighed_by_the_quote_that_follows(engine, id_schema, mode, aligned):
    schema = closed(**CITATION["properties"] | {"source": id_schema})
    fields, label = ANIMALS | {"alignment": {"mode": mode}}, f"tied-{mode}-{len(id_schema)}"
    found = [await ask(engine, MISNAMED, schema, fields, seed=n, label=label) for n in range(200)]
    sources = [json.loads(content(choice))["source"] for choice in found]
    assert (p_value(sources, {"a": 0.25, "b": 0.5, "c": 0.25}) > ALPHA) == aligned
    wrong = REGISTRY.get_sample_value("gad_valid_but_wrong_total", {"schema": label})
    assert wrong / len(found) == pytest.approx(0.76, abs=0.1)


async def test_a_search_among_ids_tries_no_other_spelling_of_what_they_share(engine):
    passages = {f"kb-{name}": text for name, text in ANIMALS["context"]["passages"].items()}
    fields, rollouts = {"context": {"passages": passages}}, []
    for gaps in ([""], ["", " ", "  ", "\n"]):
        texts = {
            text.replace('"source":"', f'"source":{gap}"kb-'): odds
            for text, odds in MISNAMED.items()
            for gap in gaps
        }
        found = [await ask(engine, texts, CITATION, fields, seed=n) for n in range(150)]
        sources = [json.loads(content(choice))["source"] for choice in found]
        assert p_value(sources, {"kb-a": 0.25, "kb-b": 0.5, "kb-c": 0.25}) > ALPHA
        rollouts.append(sum(choice.report["alignment"]["rollouts"] for choice in found))
    assert rollouts[1] < 1.15 * rollouts[0]


async def test_a_greedy_id_gives_way_to_its_quote(engine):
    choice = await ask(engine, MISNAMED, CITATION, ANIMALS, temperature=0)
    assert json.loads(content(choice)) == {"source": "b", "quote": "The dog ran"}


async def test_an_id_is_tied_within_a_tag_whose_prose_is_no_json(engine):
    tag = {"begin": "<c>", "content": {"type": "json_schema", "json_schema": CITATION}, "end": "!"}
    form = {"type": "triggered_tags", "triggers": ["<c>"], "tags": [tag]}
    spec = Spec("structural_tag", dumps({"type": "structural_tag", "format": form}))
    model = scripted({f"1.- <c>{text}!": odds for text, odds in MISNAMED.items()})
    (choice,) = await engine.answer(model, spec, ANIMALS, temperature=0, max_tokens=99, seed=0)
    assert content(choice) == '1.- <c>{"source":"b","quote":"The dog ran"}!'


DROPPING = {
    "type": "array",
    "items": {"type": "integer", "x-check": {"rule": "self > 0"}},
    "x-check": {"on_fail": "drop"},
}


@pytest.mark.parametrize(
    ("written", "kept", "paths"),
    [
        ("[0, 1, 2]", "[1, 2]", ["/0"]),
        ("[1, 0, 0, 2]", "[1, 2]", ["/1", "/2"]),
        ("[\n 1,\n 0,\n 0\n]", "[\n 1\n]", ["/1", "/2"]),
    ],
)
async def test_failing_items_are_dropped(engine, written, kept, paths):
    choice = await ask(engine, {written: 1}, DROPPING)
    assert content(choice) == kept
    assert [each["path"] for each in choice.report["verification"]["dropped"]] == paths


@pytest.mark.parametrize("schema", [DROPPING, DROPPING | {"minItems": 2}])
async def test_an_array_that_drops_too_much_is_written_again(engine, schema):
    bad = "[0,0]" if schema is DROPPING else "[0,1]"
    choice = await ask(engine, {bad: 6, "[5,6]": 4}, schema, temperature=0)
    assert (content(choice), choice.attempts) == ("[5,6]", 2)


async def test_checks_run_again_on_what_is_left(engine):
    items = DROPPING | {"items": {"type": "integer", "x-check": {"rule": "self < 9"}}}
    schema = closed(prices=items, total=RECEIPT["properties"]["total"])
    assert (await review(engine, schema, {"prices": [1, 9], "total": 10})).failures
    assert not (await review(engine, schema, {"prices": [1, 9], "total": 1})).failures


async def test_a_misread_is_repaired_from_the_first_field_that_the_check_reads(engine):
    misread, right = '{"prices":[4,2],"total":3}', '{"prices":[1,2],"total":3}'
    choice = await ask(engine, {misread: 6, right: 4}, RECEIPT, temperature=0)
    assert (content(choice), choice.attempts) == (right, 2)


@pytest.mark.parametrize("temperature", [0, 0.7])
async def test_a_wrong_printed_total_is_never_bent_to_fit(engine, temperature):
    printed = '{"prices":[1,2],"total":9}'
    texts = {printed: 1000, '{"prices":[1,2],"total":3}': 1, '{"prices":[7,2],"total":9}': 1}
    with pytest.raises(ChecksFailed) as failure:
        await ask(engine, texts, RECEIPT, {"retries": 10}, temperature=temperature)
    assert failure.value.details["violations"][0]["check"] == "sum"

    reporting = closed(prices={}, total={"x-check": {"sum": "$.prices[*]", "on_fail": "report"}})
    choice = await ask(engine, texts, reporting, temperature=temperature)
    assert content(choice) == printed
    assert choice.report["verification"]["violations"][0]["path"] == "/total"


async def test_a_failure_ends_the_candidate_as_soon_as_its_field_closes(engine):
    schema = closed(
        n={"type": "integer", "x-check": {"rule": "self == 2"}}, text={"type": "string"}
    )
    texts = {dumps({"n": n, "text": "x" * 100}): 3 - n for n in (1, 2)}
    choice = await ask(engine, texts, schema, temperature=0)
    assert choice.attempts == 2
    assert choice.report["alignment"]["tokens"] < 130


async def test_verify_never_swaps_an_unknown_id_for_a_near_one(engine):
    texts, fields = {'{"id":"1043"}': 9, '{"id":"1042"}': 1}, {"context": {"orders": ["1042"]}}
    steered = closed(id={"type": "string", "x-check": {"in": "orders"}})
    assert content(await ask(engine, texts, steered, fields, temperature=0)) == '{"id":"1042"}'
    verified = closed(id={"type": "string", "x-check": {"in": "orders", "enforce": "verify"}})
    with pytest.raises(ChecksFailed) as failure:
        await ask(engine, texts, verified, fields, temperature=0)
    assert failure.value.details["attempts"] == 1


@pytest.mark.parametrize("seed", range(10))
async def test_a_stream_sends_nothing_that_is_taken_back(engine, seed):
    schema = closed(note={"type": "string"}, **RECEIPT["properties"], end={"type": "string"})
    texts = {
        dumps({"note": "hi", "prices": [p, 2], "total": 3, "end": "bye"}): 1 for p in (1, 4, 5)
    }
    sent = []
    choice = await ask(engine, texts, schema, seed=seed, send=lambda _, nodes: sent.append(nodes))
    nodes = [node for piece in sent for node in piece]
    assert nodes == choice.candidate.nodes[: len(nodes)]
    assert b"bye" in toy.VOCABULARY.text(node.step.token for node in nodes)
    assert json.loads(content(choice))["prices"] == [1, 2]


@pytest.mark.parametrize("mode", ["auto", "mask", "exact"])
async def test_the_wrong_rate_is_the_same_in_the_mask_as_in_the_checker(engine, mode):
    texts = {
        dumps({"q": q}): odds for q, odds in {"five working": 3, "five days": 5, "six": 2}.items()
    }

    async def rate(label, **policy):
        schema = closed(q={"type": "string", "x-check": {"quote": {"of": "passages"}} | policy})
        for seed in range(300):
            await ask(engine, texts, schema, {"alignment": {"mode": mode}}, seed=seed, label=label)
        wrong, valid = (
            REGISTRY.get_sample_value(f"gad_{name}_total", {"schema": label})
            for name in ("valid_but_wrong", "schema_valid")
        )
        return wrong / valid

    assert await rate(f"masked-{mode}") == pytest.approx(0.7, abs=0.08)
    assert await rate(f"checked-{mode}", on_fail="report") == pytest.approx(0.7, abs=0.08)


async def test_an_operator_adds_a_function_or_a_model(engine, tmp_path, monkeypatch):
    info = tmp_path / "shop-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: shop\nVersion: 1\n")
    points = f"[gadserve.checks]\nabove = {__name__}:above\nperiod = {__name__}:Period\n"
    (info / "entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(tmp_path)
    custom.installed.cache_clear()
    schema = closed(n={"x-check": {"above": 5}}, p={"x-check": {"period": True}})
    outcome = await review(engine, schema, {"n": 3, "p": {"days": 0}})
    custom.installed.cache_clear()
    assert [v.message for v in outcome.violations] == [
        "3 is too low",
        "days: too short",
    ]
    assert not (await review(engine, schema, {"n": 6, "p": {"days": 1}})).violations


def above(value, least, context):
    if value <= least:
        raise ValueError(f"{value} is too low")


class Period(BaseModel):
    days: int

    @field_validator("days")
    @classmethod
    def _long_enough(cls, days):
        if days < 1:
            raise ValueError("too short")
        return days


def test_typed_helpers_write_the_checks():
    class Cited(BaseModel):
        source: Annotated[str, In("passages")]
        quote: Annotated[str, Quote("passages", by="source")]
        total: Annotated[float | None, Sum("$.a[*]", tolerance=0.5), OnFail("report")]

    assert [each["x-check"] for each in Cited.model_json_schema()["properties"].values()] == [
        {"in": "passages"},
        {"quote": {"of": "passages", "by": "source"}},
        {"sum": "$.a[*]", "tolerance": 0.5, "on_fail": "report"},
    ]


def test_the_helpers_import_nothing_heavy():
    code = "import sys, gadserve; assert not {'torch', 'vllm', 'numpy'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
