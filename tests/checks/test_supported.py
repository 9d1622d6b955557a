"""`supported`: evidence in whole sentences, citations that are repaired, and claims that stream."""

import json

import pytest
from gadserve.errors import ChecksFailed, InvalidConstraint

from tests.conflict.test_conflicts import answer
from tests.support import toy
from tests.support.judges import ScriptedJudge
from tests.support.toy import closed, content

REFUNDS, SHIPPING = "Refunds take five days.", 'Parcels ship on "Mondays" only!'
PASSAGES = {"a": f"We sell tea. {REFUNDS} Ask Dr. Lee.", "b": f"{SHIPPING} They come by van."}
CONTEXT = {"context": {"passages": PASSAGES, "q": "How long?"}}
TEXT = {"type": "string"}
CITATION = closed(
    source=TEXT, quote=TEXT | {"x-check": {"quote": {"of": "passages", "by": "source"}}}
)
SUPPORTED = {"x-check": {"supported": {"by": "$.cites[*].quote"}}}
CLAIM = closed(claim=TEXT | SUPPORTED, cites={"type": "array", "items": CITATION})
NULLABLE = closed(**CLAIM["properties"] | {"claim": {"type": ["string", "null"]} | SUPPORTED})


def has_its_words(evidence, claim):
    return all(word in evidence for word in claim.rpartition("? ")[2].split())


def claim(text, source, quote):
    return {"claim": text, "cites": [{"source": source, "quote": quote}]}


async def answered(engine, written, schema=CLAIM, **given):
    given = {"judge": ScriptedJudge(has_its_words), "max_tokens": 600} | given
    choice = await answer(engine, [(written, 1)], schema, CONTEXT, **given)
    return json.loads(content(choice)), choice.report["verification"]


@pytest.mark.parametrize("quote", ["five days", REFUNDS, "tea. Refunds take five days. Ask"])
async def test_evidence_is_as_few_whole_sentences_as_will_do(engine, quote):
    document, report = await answered(engine, claim("take five days", "a", quote))
    assert document == claim("take five days", "a", REFUNDS)
    (span,) = report["spans"]
    assert PASSAGES["a"][span["start"] : span["end"]] == REFUNDS
    assert (report["support"], report["repairs"], report["overruled"]) == ({"/claim": 0.98}, [], [])


async def test_another_quote_stays_as_short_as_it_was_written(engine):
    name = TEXT | {"x-check": {"quote": {"of": "passages"}}}
    written = {"name": "Lee"} | claim("take five days", "a", "five")
    assert (await answered(engine, written, closed(name=name, **CLAIM["properties"])))[0][
        "name"
    ] == "Lee"


@pytest.mark.parametrize("quote", ["We sell tea.", "Elephants fly south"])
async def test_the_sentence_that_supports_a_claim_is_cited_in_place_of_another(engine, quote):
    document, report = await answered(engine, claim("Parcels ship on", "a", quote))
    assert document == claim("Parcels ship on", "b", SHIPPING)
    assert [(r["path"], r["check"], r["was"]) for r in report["repairs"]] == [
        ("/cites/0/quote", "supported", quote)
    ]


async def test_a_claim_may_need_the_sentence_before(engine):
    document, _ = await answered(engine, claim("Parcels come by van", "a", "We sell tea."))
    assert document["cites"] == [{"source": "b", "quote": PASSAGES["b"]}]


async def test_a_claim_is_never_changed_to_fit(engine):
    texts = [(claim("take nine days", "a", REFUNDS), 9), (claim("take five days", "a", REFUNDS), 8)]
    with pytest.raises(ChecksFailed, match="does not support") as refusal:
        await answer(engine, texts, CLAIM, CONTEXT, judge=ScriptedJudge(has_its_words))
    assert refusal.value.details["attempts"] == 1


async def test_with_no_evidence_a_nullable_claim_abstains(engine):
    document, report = await answered(engine, claim("take nine days", "a", REFUNDS), NULLABLE)
    assert (document, report["meant"]) == (
        {"claim": None, "cites": []},
        {"/claim": "take nine days"},
    )


async def test_a_short_answer_is_judged_with_its_question(engine):
    asked = {"x-check": {"supported": {"by": "$.cites[*].quote", "question": "q"}}}
    schema, judge = (
        closed(**CLAIM["properties"] | {"claim": TEXT | asked}),
        ScriptedJudge(has_its_words),
    )
    await answered(engine, claim("five", "a", REFUNDS), schema, judge=judge)
    assert [(evidence, "How long?" in said) for evidence, said in judge.asked] == [(REFUNDS, True)]


async def test_a_label_that_its_explanation_contradicts_is_reported(engine):
    label = {
        "enum": ["good", "bad"],
        "x-check": {"supported": {"by": "$.why"}, "on_fail": "report"},
    }
    judge = ScriptedJudge(lambda evidence, said: said == "The outlook is bad.")
    written, schema = {"why": "Sales fell.", "outlook": "good"}, closed(why=TEXT, outlook=label)
    document, report = await answered(engine, written, schema, judge=judge)
    assert document == written and [v["path"] for v in report["violations"]] == ["/outlook"]


async def test_a_path_with_no_text_is_refused(engine):
    with pytest.raises(InvalidConstraint, match="can never hold"):
        await answered(engine, {}, closed(claim=TEXT | SUPPORTED))


GOOD = [claim("take five days", "a", "five"), claim("Parcels ship on", "a", "tea")]
CITED = [claim("take five days", "a", REFUNDS), claim("Parcels ship on", "b", SHIPPING)]
BAD = claim("take nine days", "a", "five")


@pytest.mark.parametrize(
    ("written", "policy"),
    [
        (GOOD, {}),
        (GOOD, {"on_fail": "drop"}),
        ([BAD, GOOD[0], BAD, BAD, GOOD[1], BAD], {"on_fail": "drop"}),
    ],
)
async def test_claims_stream_one_by_one_once_their_citations_have_passed(engine, written, policy):
    pieces = []

    def send(_, piece):
        is_text = isinstance(piece, bytes)
        pieces.append(piece if is_text else toy.VOCABULARY.text(n.step.token for n in piece))

    schema = closed(claims={"type": "array", "items": CLAIM, "x-check": policy})
    document, _ = await answered(engine, {"claims": written}, schema, send=send)
    assert document == {"claims": CITED}
    so_far = [b"".join(pieces[: count + 1]) for count in range(len(pieces))]
    assert [json.loads(text + b"]}")["claims"] for text in so_far[-2:]] == [CITED[:1], CITED]
