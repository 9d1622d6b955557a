"""No answer is bent in silence: what comes back where the model meant a value that cannot be."""

import json
import re

import pytest
from gadserve.conflict import audit
from gadserve.conflict.edits import Edit, apply, drawn_offset, outermost
from gadserve.constraint.spec import Spec
from gadserve.errors import ChecksFailed
from gadserve.request.parsed import Tools
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import toy
from tests.support.judges import ScriptedJudge
from tests.support.toy import closed, content, schema_spec, scripted

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
CURRENCY = {"enum": ["USD", "EUR"]}
temperatures = pytest.mark.parametrize("temperature", [0, 0.7])


def dumps(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


async def answer(engine, texts, schema, fields=None, **given):
    given = {"max_tokens": 200, "temperature": 0} | given
    model = scripted({dumps(t) if isinstance(t, dict) else t: p for t, p in texts})
    return (await engine.answer(model, schema_spec(schema, closed=True), fields, **given))[0]


async def call(engine, texts, schema, fields=None, **given):
    """The one tool is `f`, and a call is `<f>ARGUMENTS</f>`."""
    tag = {"begin": "<f>", "content": {"type": "json_schema", "json_schema": schema}, "end": "</f>"}
    form = {"type": "triggered_tags", "triggers": ["<f>"], "tags": [tag], "at_least_one": True}
    spec = Spec("structural_tag", dumps({"type": "structural_tag", "format": form}), tools=True)

    def parse(text):
        return [("f", arguments) for arguments in re.findall("<f>(.*?)</f>", text, re.S)]

    script = {"".join(f"<f>{dumps(a)}</f>" for a in calls): p for calls, p in texts}

    def model(prefix):
        """Led off its script, it still ends the call, and then its turn."""
        written = toy.VOCABULARY.text(prefix).decode()
        if ended := re.fullmatch(r"(.*\})(</?f?>?)?", written, re.S):
            on_script = any(text.startswith(written) for text in script)
            return scripted(script if on_script else {ended[1] + "</f>": 1})(prefix)
        return scripted(script)(prefix)

    given = {"max_tokens": 200, "temperature": 0} | given
    tools = Tools({"f": schema}, True, None, parse)
    (choice,) = await engine.answer(model, spec, fields, tools=tools, **given)
    return [json.loads(text) for _, text in parse(content(choice))], choice.report["verification"]


# A constraint, the value meant, and an allowed one that the model would settle for.
CONFLICTS = [
    ({"type": "number", "maximum": 100}, 250, 100),
    (WHOLE | {"minimum": 0}, -5, 5),
    (WHOLE, 2.5, 2),
    (WHOLE | {"multipleOf": 5}, 12, 10),
    (WHOLE | {"multipleOf": 1000}, 1200, 1000),
    (TEXT | {"pattern": "^[0-9]{4}$"}, "10437", "1043"),
    (TEXT | {"maxLength": 5}, "Alexander", "Alexa"),
    (TEXT | {"minLength": 4}, "Al", "Alfred"),
    (TEXT | {"format": "date"}, "2027-02-30", "2027-02-28"),
    (CURRENCY, "GBP", "USD"),
    ({"enum": ["red", "blue"]}, "purple", "red"),
    ({"enum": [1, 2, 5]}, 7, 5),
    ({"type": "array", "items": WHOLE, "maxItems": 2}, [1, 2, 3], [1, 2]),
    ({"type": "array", "items": WHOLE, "minItems": 2}, [1], [1, 9]),
    (WHOLE | {"x-check": {"rule": "self <= 100"}}, 250, 100),
    (TEXT | {"x-check": {"rule": "self in ['USD', 'EUR']"}}, "GBP", "USD"),
]
conflicts = pytest.mark.parametrize(("field", "meant", "allowed"), CONFLICTS)


@conflicts
@temperatures
async def test_a_call_never_comes_back_with_another_value(
    engine, field, meant, allowed, temperature
):
    texts = [([{"x": meant}], 999), ([{"x": allowed}], 1)]
    for _ in range(3):  # The later requests are steered by what the first has taught.
        with pytest.raises(ChecksFailed) as refusal:
            await call(engine, texts, closed(x=field), prompt=dumps(field), temperature=temperature)
        (made,) = refusal.value.details["calls"]
        assert (made["name"], json.loads(made["arguments"])) == ("f", {"x": meant})
        assert [violation["path"] for violation in made["violations"]] == ["/x"]
        assert dumps(meant) in refusal.value.details["candidate"]


@conflicts
@temperatures
async def test_a_response_conforms_and_says_what_was_meant(
    engine, field, meant, allowed, temperature
):
    texts = [({"x": meant}, 999), ({"x": allowed}, 1)]
    choice = await answer(
        engine, texts, closed(x=field), prompt=dumps(field), temperature=temperature, seed=0
    )
    report = choice.report["verification"]
    assert json.loads(content(choice))["x"] != meant
    assert (report["overruled"], report["meant"]) == (["/x"], {"/x": meant})


@conflicts
async def test_a_value_that_fits_is_not_flagged_and_costs_nothing(engine, field, meant, allowed):
    choice = await answer(engine, [({"x": allowed}, 1)], closed(x=field), prompt=dumps(field))
    report = choice.report["verification"]
    assert report["overruled"] == report["repairs"] == []
    assert choice.report["alignment"]["tokens"] == len(content(choice))


@conflicts
async def test_the_policy_of_a_field_decides(engine, field, meant, allowed):
    def schema(**policy):
        return closed(x=field | {"x-check": field.get("x-check", {}) | policy})

    calls, shown = [([{"x": meant}], 999), ([{"x": allowed}], 1)], dumps(field)
    (steered,), report = await call(engine, calls, schema(enforce="steer"), prompt=shown)
    assert steered["x"] != meant == report["meant"]["/x"]
    with pytest.raises(ChecksFailed):
        await answer(engine, [({"x": meant}, 1)], schema(enforce="verify"), prompt=shown)
    if field != WHOLE:  # `report` leaves the type as it is.
        (written,), report = await call(engine, calls, schema(on_fail="report"), prompt=shown)
        assert (written["x"], report["violations"][0]["path"]) == (meant, "/x")


async def test_a_list_that_may_lose_items_is_not_overruled_at_its_limit(engine):
    items = {"type": "array", "items": WHOLE, "maxItems": 1, "x-check": {"on_fail": "drop"}}
    choice = await answer(engine, [({"x": [1, 2]}, 99), ({"x": [1]}, 1)], closed(x=items))
    assert (content(choice), choice.report["verification"]["overruled"]) == ('{"x":[1]}', [])


async def test_the_error_lists_the_good_calls_too(engine):
    with pytest.raises(ChecksFailed) as refusal:
        await call(engine, [([{"x": 7}, {"x": 250}], 1)], closed(x=WHOLE | {"maximum": 100}))
    good, bad = refusal.value.details["calls"]
    assert (good["arguments"], good["violations"]) == ('{"x":7}', [])
    assert "250" in bad["arguments"] and "250" in bad["violations"][0]["message"]


@pytest.mark.parametrize(
    ("field", "meant", "right"),
    [
        (CURRENCY, "usd", "USD"),
        (CURRENCY, "dollars", "USD"),
        (CURRENCY, "euros", "EUR"),
        ({"enum": ["asc", "desc"]}, "descending", "desc"),
        ({"enum": ["new_york", "boston"]}, "New York", "new_york"),
        (TEXT | {"format": "date"}, "3 March 2027", "2027-03-03"),
        (TEXT | {"pattern": "^[0-9]{4}$"}, "#1043", "1043"),
        (TEXT | {"pattern": "^.+$"}, "Dear Ann,\nthanks", "Dear Ann, thanks"),
        (WHOLE, 12.0, 12),
        (TEXT | {"x-check": {"rule": "self in ['USD', 'EUR']"}}, "euros", "EUR"),
    ],
)
@temperatures
async def test_another_spelling_is_no_conflict(engine, field, meant, right, temperature):
    given = {"prompt": dumps(field), "temperature": temperature, "seed": 0}
    calls, report = await call(engine, [([{"x": meant}], 1)], closed(x=field), **given)
    assert (calls, report["overruled"]) == ([{"x": right}], [])


async def test_the_name_of_the_field_before_its_value_is_no_conflict(engine):
    schema = closed(order=TEXT | {"pattern": "^[0-9]{4}$"})
    texts = [([{"order": "the order 1043"}], 99), ([{"order": "1043"}], 1)]
    assert (await call(engine, texts, schema))[0] == [{"order": "1043"}]
    with pytest.raises(ChecksFailed):
        await call(engine, [([{"order": "1042 and order 1043"}], 99), texts[1]], schema)


async def test_options_that_the_prompt_does_not_show_are_aligned(engine):
    texts, schema = (
        [([{"x": "purple"}], 99), ([{"x": "red"}], 1)],
        closed(x={"enum": ["red", "blue"]}),
    )
    calls, report = await call(engine, texts, schema, prompt="Paint it purple.")
    assert (calls, report["overruled"]) == ([{"x": "red"}], [])


async def test_but_not_a_code_that_the_caller_gave(engine):
    texts = [([{"x": "GBP"}], 99), ([{"x": "USD"}], 1)]
    with pytest.raises(ChecksFailed):
        await call(engine, texts, closed(x=CURRENCY), prompt="Send 50 GBP.")
    assert (await call(engine, texts, closed(x=CURRENCY), prompt="Pay."))[0] == [{"x": "USD"}]


async def test_a_call_that_is_drawn_again_keeps_its_values(engine):
    schema = closed(a=WHOLE, b=WHOLE) | {"x-check": {"rule": "self.a < self.b"}}
    with pytest.raises(ChecksFailed) as refusal:
        await call(engine, [([{"a": 5, "b": 3}], 6), ([{"a": 2, "b": 3}], 4)], schema)
    assert refusal.value.details["calls"][0]["arguments"] == '{"a":5,"b":3}'


SOURCE = {
    "context": {"kb": {"a": "Mira Stone is 25.", "b": "Refunds are paid within five working days."}}
}


def quoting(kind="string", **policy):
    return {"type": kind, "x-check": {"quote": {"of": "kb"}} | policy}


@temperatures
async def test_text_that_the_source_lacks_is_never_replaced_by_other_words(engine, temperature):
    invented, given = "mira.stone@example.com", {"temperature": temperature, "seed": 0}
    texts = [({"q": invented}, 1)]
    choice = await answer(engine, texts, closed(q=quoting(["string", "null"])), SOURCE, **given)
    assert content(choice) == '{"q":null}'
    assert choice.report["verification"]["meant"] == {"/q": invented}

    with pytest.raises(ChecksFailed, match=invented) as failure:
        await answer(engine, texts, closed(q=quoting()), SOURCE, **given)
    assert failure.value.details["candidate"] == dumps({"q": invented})

    items = {"type": "array", "items": quoting(), "x-check": {"on_fail": "drop"}}
    both = [({"q": [invented, "Mira Stone"]}, 1)]

    def model(prefix):
        """Whatever became of the first item, the second follows."""
        written = toy.VOCABULARY.text(prefix)
        if (first := re.match(rb'\{"q":\["[^"]*"', written)) is None:
            return scripted({dumps(both[0][0]): 1})(prefix)
        return scripted({first[0].decode() + ',"Mira Stone"]}': 1})(prefix)

    (choice,) = await engine.answer(model, schema_spec(closed(q=items)), SOURCE, **given)
    assert content(choice) == '{"q":["Mira Stone"]}'
    assert invented in choice.report["verification"]["dropped"][0]["message"]

    forced = await answer(engine, texts, closed(q=quoting(enforce="steer")), SOURCE, **given)
    assert len(forced.report["verification"]["spans"]) == 1
    assert forced.report["verification"]["meant"] == {"/q": invented}


@pytest.mark.parametrize(
    ("meant", "span", "overruled"),
    [
        (
            "refunds are paid within five working days",
            "Refunds are paid within five working days",
            [],
        ),
        ("Refunds are paid in five working days", "Refunds are paid within five working days", []),
        (
            "Refunds are paid within nine working days",
            "Refunds are paid within five working days",
            ["/quote"],
        ),
    ],
)
@pytest.mark.parametrize("streamed", [False, True])
async def test_a_near_copy_is_snapped_to_the_span_meant(engine, meant, span, overruled, streamed):
    quote = {"type": "string", "x-check": {"quote": {"of": "kb", "by": "id"}}}
    schema, sent = closed(id=TEXT | {"x-check": {"in": "kb"}}, quote=quote), []
    send = (lambda _, nodes: sent.extend(nodes)) if streamed else None
    fields = SOURCE | {"alignment": {"budget": 0}}
    choice = await answer(engine, [({"id": "a", "quote": meant}, 1)], schema, fields, send=send)
    assert json.loads(content(choice)) == {"id": "b", "quote": span}
    assert choice.report["verification"]["overruled"] == overruled
    assert [repair["was"] for repair in choice.report["verification"]["repairs"]] == [meant]
    assert choice.candidate.answer.startswith(toy.VOCABULARY.text(n.step.token for n in sent))
    kept, rest = choice.candidate.tokens(toy.VOCABULARY.encode)
    tokens = [node.step.token for node in choice.candidate.nodes[:kept]] + rest
    assert toy.VOCABULARY.text(tokens) == choice.candidate.answer


async def test_a_snapped_quote_is_cut_to_fit_max_tokens(engine):
    meant = "Refunds are paid in five working days"
    texts = [({"q": meant}, 9), ({"q": "Refunds"}, 1)]
    choice = await answer(engine, texts, closed(q=quoting()), SOURCE, max_tokens=44)
    assert json.loads(content(choice)) == {"q": "Refunds are paid within five working"}
    assert choice.report["verification"]["filled"] == ["/q"] and not choice.candidate.is_whole


async def test_a_stream_holds_a_value_that_may_be_respelt(engine):
    schema, sent = closed(note=TEXT, day=TEXT | {"format": "date"}), []
    texts = [({"note": "hello", "day": "3 March 2027"}, 1)]
    choice = await answer(engine, texts, schema, send=lambda _, nodes: sent.extend(nodes))
    streamed = toy.VOCABULARY.text(node.step.token for node in sent)
    assert content(choice) == '{"note":"hello","day":"2027-03-03"}'
    assert b"hello" in streamed and choice.candidate.answer.startswith(streamed)


async def test_repairs_name_the_value_that_changed_and_an_error_its_own_candidate(engine):
    total = WHOLE | {"x-check": {"sum": "$.p[*]"}}
    schema = closed(p={"type": "array", "items": WHOLE}, total=total)
    wrong, right = {"p": [4, 2], "total": 3}, {"p": [1, 2], "total": 3}
    choice = await answer(engine, [(wrong, 6), (right, 4)], schema)
    (repair,) = choice.report["verification"]["repairs"]
    assert (repair["path"], repair["check"], repair["was"]) == ("/p/0", "sum", 4)
    with pytest.raises(ChecksFailed, match="add up to 6") as failure:
        await answer(engine, [(wrong, 99), (right, 1)], schema, {"retries": 1})
    assert json.loads(failure.value.details["candidate"]) == wrong


ROWS = closed(rows={"type": "array", "items": closed(name=TEXT, n=WHOLE)}, done={"type": "boolean"})


@pytest.mark.parametrize("max_tokens", range(46, 66))
async def test_the_guard_backs_up_to_the_last_whole_member(engine, max_tokens):
    row = {"name": "abc", "n": 1234}
    texts = [({"rows": [row] * 9, "done": False}, 1)]
    choice = await answer(engine, texts, ROWS, max_tokens=max_tokens)
    rows = json.loads(content(choice))["rows"]
    assert rows == [row] * len(rows) != []
    assert choice.report["verification"]["filled"] == ["/done"]
    kept, rest = choice.candidate.tokens(toy.VOCABULARY.encode)
    assert kept + len(rest) <= max_tokens


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("max_tokens", range(12, 24))
async def test_the_guard_invents_no_key(engine, max_tokens, streamed):
    texts, send = [({"a": "x", "card_number": 41111}, 1)], (lambda *_: None) if streamed else None
    choice = await answer(engine, texts, {"type": "object"}, max_tokens=max_tokens, send=send)
    assert (content(choice), choice.report["verification"]["filled"]) == ('{"a":"x"}', [])


async def test_the_guard_keeps_a_text_that_it_must_cut_and_says_so(engine):
    choice = await answer(engine, [({"essay": "word " * 50}, 1)], closed(essay=TEXT), max_tokens=40)
    assert json.loads(content(choice))["essay"].startswith("word word")
    assert choice.report["verification"]["filled"] == ["/essay"]


@settings(derandomize=True, database=None, max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 5), st.binary(max_size=3)), max_size=4))
def test_offsets_outside_the_edits_map_back_to_their_bytes(parts):
    drawn = bytes(range(128, 192))
    edits = outermost(
        Edit(i * 16 + start, i * 16 + start + size, bytes(byte & 127 for byte in data))
        for i, (start, size, data) in enumerate(parts)
    )
    for offset, byte in enumerate(apply(drawn, edits)):
        assert byte < 128 or drawn[drawn_offset(offset + 1, edits) - 1] == byte


@pytest.mark.parametrize("held", [True, False])
async def test_a_stream_is_never_edited_behind_its_reader(engine, monkeypatch, held):
    """The day stands for the moment, so it takes the place of the moment cut short."""
    monkeypatch.setattr(audit, "_LONGEST_RESPELT", 64 * held)
    sent, schema = [], closed(day=TEXT | {"maxLength": 12})
    texts = [({"day": "2023-01-01T00:00:00"}, 1)]
    fields = {"on_length": "error"}
    choice = await answer(engine, texts, schema, fields, send=lambda _, nodes: sent.extend(nodes))
    assert content(choice).encode().startswith(toy.VOCABULARY.text(n.step.token for n in sent))
    found = json.loads(content(choice))["day"], choice.report["verification"]["overruled"]
    assert found == (("2023-01-01", []) if held else ("2023-01-01T0", ["/day"]))


COLOURS = {"enum": ["red", "green"]}


def implies(*meanings):
    return ScriptedJudge(
        lambda said, claim: any(word in said and option in claim for word, option in meanings)
    )


@pytest.mark.parametrize("settled_for", ["red", "green"])
async def test_a_judge_turns_a_synonym_into_its_option(engine, settled_for):
    texts = [([{"x": "crimson"}], 999), ([{"x": settled_for}], 1)]
    given = {"prompt": dumps(COLOURS), "judge": implies(("crimson", "red"))}
    calls, report = await call(engine, texts, closed(x=COLOURS), **given)
    assert (calls, report["overruled"]) == ([{"x": "red"}], [])


@pytest.mark.parametrize(
    ("options", "meant", "meanings"),
    [
        (COLOURS, "purple", []),
        (COLOURS, "olive", [("olive", "red"), ("olive", "green")]),
        ({"enum": ["MON", "WED"]}, "Thursday", [("Thursday", "WED")]),
    ],
    ids=["no option", "two options", "another day"],
)
async def test_a_judge_excuses_no_other_value(engine, options, meant, meanings):
    texts = [([{"x": meant}], 999), ([{"x": options["enum"][1]}], 1)]
    with pytest.raises(ChecksFailed):
        await call(
            engine, texts, closed(x=options), prompt=dumps(options), judge=implies(*meanings)
        )
