"""Requests that once got a wrong answer from a real model, each with what must come back."""

import json
from ipaddress import IPv6Address

import pytest

from tests.conftest import shared_records
from tests.integration.test_server import streamed


def content(response):
    assert response.status_code == 200, response.text
    return json.loads(response.json()["choices"][0]["message"]["content"])


def verification(response):
    return response.json()["choices"][0]["verification"]


def arguments(response):
    assert response.status_code == 200, response.text
    (call,) = response.json()["choices"][0]["message"]["tool_calls"]
    return json.loads(call["function"]["arguments"])


def spans(response):
    return [(span["start"], span["end"]) for span in verification(response)["spans"]]


EXPECTED = {
    "quote_for_missing_value": lambda r: content(r)["email"] is None,
    "rule_division": lambda r: [each["checker"] for each in r.json()["results"]] == [True, False],
    "pattern_ignore_case": lambda r: content(r)["a"].lower() in ("yes", "no"),
    "format_ipv6": lambda r: IPv6Address(content(r)["a"]) and verification(r)["attempts"] == 1,
    "openapi_nullable": lambda r: content(r)["colour"] is None,
    "gemini_uppercase_types": lambda r: type(arguments(r)["minutes"]) is int,
    "one_malformed_tool_boolean_required": lambda r: r.status_code == 200,
    "discriminator_with_default_tag": lambda r: content(r)["payment"]["kind"] in ("card", "coin"),
    "int_enum_dict_keys": lambda r: set() < content(r)["rooms"].keys() <= {"1", "2"},
    "schema_inside_json_object": lambda r: [*content(r)] == ["pier_no", "leaves_at"],
    "quote_pdf_ligature_hyphen_curly": lambda r: spans(r)[0][0] <= 30 and spans(r)[0][1] >= 64,
    "repeated_mention_spans": lambda r: len({*spans(r)}) == len({*content(r)["cities"]}) + 1,
}


def faults(*kinds):
    records = shared_records("cases/faults.jsonl")
    return [record for record in records if record.id in kinds or record.marks]


@pytest.mark.parametrize("case", faults(*EXPECTED))
def test_a_fault_is_mended(server, case):
    response = server.http.post(case["path"], json=case["request"])
    assert EXPECTED[case["kind"]](response), response.text


@pytest.mark.parametrize("case", faults("stream_pattern"))
def test_a_stream_gives_what_the_whole_response_gives(server, case):
    body = {name: value for name, value in case["request"].items() if name != "stream"}
    whole = content(server.http.post(case["path"], json=body))
    assert json.loads(streamed(server.events("", **body))) == whole


def test_a_request_with_logit_bias_moves_nobody_elses_answer(server):
    options = ["The capital of France is Paris.", "Bananas grow on the moon."]
    body = {"structured_outputs": {"choice": options}}
    (banana, *_) = server.http.post("/tokenize", json={"prompt": options[1]}).json()["tokens"]

    def answer(**more):
        return server.choice("What is the capital of France?", **body, **more)["message"]["content"]

    assert answer(logit_bias={banana: 100}, alignment={"budget": 0}) == options[1]
    assert [answer() for _ in range(15)] == [options[0]] * 15
