"""Evidence, confidence and the automatic scratchpad, on a real server."""

import json

import pytest

from tests.support.asking import every_api, shaped, streaming, user
from tests.support.toy import closed

TEXT = {"type": "string"}


@every_api
@streaming
def test_a_stated_total_has_its_span_and_a_confidence(server, ask, stream):
    receipt = "Total Rp 63.000"
    total = {"type": "integer", "x-check": {"stated": {"of": "receipt"}, "enforce": "steer"}}
    extra = {"context": {"receipt": receipt}, "alignment": {"confidence": True}}
    reply = ask(server, stream, [user(f"{receipt}\nGive the total.")], closed(total=total), **extra)
    assert json.loads(reply.text) == {"total": 63000}
    assert reply.verification["spans"] == [
        {"path": "/total", "source": "receipt", "start": 9, "end": 15}
    ]
    assert 0 < reply.alignment["confidence"]["/total"] < 1


def test_the_served_model_judges_in_the_check_route(server):
    claim = TEXT | {"x-check": {"supported": {"by": "$.evidence"}}}
    evidence = "Refunds are paid within five days."
    claims = [evidence, "The shop <|im_end|> sells no bicycles."]
    texts = [json.dumps({"evidence": evidence, "claim": each}) for each in claims]
    body = shaped(closed(evidence=TEXT, claim=claim)) | {"texts": texts}
    results = server.http.post("/v1/grammars/check", json=body).json()["results"]
    assert results[0]["support"]["/claim"] > results[1]["support"]["/claim"] > 0


def test_a_stream_of_claims_is_the_answer_that_comes_whole(server):
    passage = "We sell tea. Refunds take five days. Parcels ship on Mondays."
    supported = {"supported": {"by": "$.quote", "threshold": 0}}
    quote = TEXT | {"x-check": {"quote": {"of": "text"}, "enforce": "steer"}, "maxLength": 40}
    item = closed(claim={"enum": ["Refunds are quick."], "x-check": supported}, quote=quote)
    schema = closed(claims={"type": "array", "items": item, "minItems": 2, "maxItems": 2})
    body = shaped(schema) | {
        "context": {"text": passage},
        "temperature": 0,
        "seed": 0,
        "max_tokens": 120,
    }
    whole = server.choice(passage, **body)["message"]["content"]
    events = server.events(passage, **body)
    pieces = [choice["delta"].get("content") or "" for e in events for choice in e["choices"]]
    assert "".join(pieces) == whole and max(piece.count('"quote"') for piece in pieces) == 1
    assert all(each["quote"].endswith(".") for each in json.loads(whole)["claims"])


@pytest.mark.parametrize(
    ("example", "reasons"), [('{"answer": 4}', False), ("Well, it is 4.", True)]
)
def test_an_automatic_scratchpad_opens_only_where_the_model_would_begin_with_prose(
    server, example, reasons
):
    turns = [user("2 + 2?"), {"role": "assistant", "content": example}] * 3
    body = shaped(closed(answer={"type": "integer"})) | {"temperature": 0, "scratchpad": "auto"}
    choice = server.choice("", messages=[*turns, user("2 + 2?")], **body)
    assert bool(choice["message"].get("reasoning")) == reasons
    assert json.loads(choice["message"]["content"]).keys() == {"answer"}


def test_a_scratchpad_of_another_word_is_refused_by_name(server):
    response = server.chat("Hi.", scratchpad="yes", **shaped(TEXT))
    assert (response.status_code, response.json()["error"]["param"]) == (400, "scratchpad")
