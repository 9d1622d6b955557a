"""Requests written after other servers' bug reports. None may end in a 200 that is not valid."""

import json
import re

import jsonschema
import pytest

from tests.conftest import shared_records

REFUSED = {"truncation", "ref_cycle", "crash_degenerate", "crash_invalid_schema"}
# The model may write until the tokens run out, and then what it wrote cannot be closed.
MAY_FAIL = {"truncation_tool_call": "length", "format_unknown": "checks_failed"}
PATTERNS = {
    "option_ignored": r'\{"species":"[^"]*","metres":-?\d+\}',
    "digit_loop": r'\{\s*"grains": ?-?\d{1,24}\s*\}',
    "pattern_unanchored": r'.*"see ticket 42 today".*',
    "number_bounds": r".*0\.04\s*\}",
    "crash_recursive_grammar": r"[1-9](\+[1-9])*",
    "slow_grammar": r".*@@[A-C]",
    "big_enum": r'.*"P2077".*',
}


@pytest.mark.parametrize("case", shared_records("cases/requests.jsonl"))
def test_reported_request(server, case):
    kind, request = case["kind"], case["request"]
    request["max_tokens"] = min(request["max_tokens"], 100)
    response = server.http.post("/v1/chat/completions", json=request)
    if kind in REFUSED:
        assert response.status_code == 400
        return
    if response.status_code == 422 and response.json()["error"]["code"] == MAY_FAIL.get(kind):
        return
    assert response.status_code == 200, response.text
    choice = response.json()["choices"][0]
    content, calls = choice["message"]["content"], choice["message"].get("tool_calls")
    tools = {tool["function"]["name"]: tool["function"] for tool in request.get("tools", ())}
    for call in calls or ():
        function = call["function"]
        jsonschema.validate(
            json.loads(function["arguments"]), tools[function["name"]]["parameters"]
        )
    assert calls or request.get("tool_choice") != "required"
    given = request.get("structured_outputs", {})
    schema = request.get("response_format", {}).get("json_schema", {}).get("schema")
    if not calls and (schema := schema or given.get("json") or request.get("guided_json")):
        jsonschema.validate(json.loads(content), schema, format_checker=jsonschema.FormatChecker())
    assert content in given.get("choice", [content])
    assert kind not in PATTERNS or re.fullmatch(PATTERNS[kind], content, re.DOTALL)
    assert kind != "whitespace_loop" or choice["finish_reason"] == "stop"
