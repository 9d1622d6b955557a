"""The main job, on real vLLM with a real model."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import httpx
import jsonschema
import pytest

from loadtest.fidelity.truth import Language, Reference, TokenTree
from tests.conftest import MODEL
from tests.support.paths import ROOT
from tests.support.toy import ALPHA, closed, p_value
from tests.support.waiting import wait_until

HELPDESK = json.loads((ROOT / "examples/helpdesk.json").read_text())
TEXT = {"type": "string"}
PERSON = closed(
    name=TEXT, age={"type": "integer", "minimum": 0, "maximum": 120}, member={"type": "boolean"}
)
ANN = 'Ann is 31 and a member. Reply with JSON that has "name", "age" and "member".'


def shaped(schema, name="test"):
    return {
        "response_format": {"type": "json_schema", "json_schema": {"name": name, "schema": schema}}
    }


def streamed(events, field="content"):
    return "".join(
        c["delta"].get(field) or "" for event in events for c in event.get("choices", ())
    )


def test_a_placeholder_that_the_model_copies_is_no_citation(server):
    """This model, smaller than the README's, quotes the "..." of the example's prompt."""
    response = server.http.post("/v1/chat/completions", json=HELPDESK)
    assert response.status_code == 422
    assert '"..." does not stand in' in response.json()["error"]["message"]


def test_the_readme_example_returns_a_checked_citation(server):
    hinted = json.dumps(HELPDESK).replace('quote\\": \\"...', 'quote\\": \\"Refunds are paid')
    (choice,) = server.http.post("/v1/chat/completions", json=json.loads(hinted)).json()["choices"]
    (citation,), (span,) = (
        json.loads(choice["message"]["content"])["citations"],
        choice["verification"]["spans"],
    )
    passage = HELPDESK["context"]["passages"][citation["source"]]
    assert passage[span["start"] : span["end"]] == citation["quote"]
    assert choice["verification"]["violations"] == choice["verification"]["warnings"] == []
    assert choice["alignment"]["log_mass"] < 0


def test_a_request_with_no_constraint_passes_through(server):
    before = server.metric("gad_requests_total")
    choice = server.choice("Say hello.", max_tokens=8, temperature=0)
    assert choice["message"]["content"]
    assert not {"alignment", "verification"} & choice.keys()
    assert server.metric("gad_requests_total") == before


def test_a_valid_greedy_answer_is_the_models_own(server):
    settings = {"temperature": 0, "max_tokens": 40, "logprobs": True}
    free = server.choice("What is the capital of France?", **settings)
    held = server.choice(
        "What is the capital of France?", structured_outputs={"regex": "[A-Z][ -~]*"}, **settings
    )
    assert held["message"]["content"] == free["message"]["content"]
    assert held["alignment"]["rollouts"] == 1
    ours, theirs = ([t["logprob"] for t in each["logprobs"]["content"]] for each in (held, free))
    assert ours == pytest.approx(theirs, abs=1e-3)


def test_exact_draws_match_the_enumerated_posterior_and_masking_does_not(server):
    prompt, options = (
        "Name one colour.",
        ["Red", "Blue", "Green", "One colour", "The sea", "Blue sky"],
    )
    truth = TokenTree(Language(Reference(MODEL), options), prompt).posterior(1e-4)

    def fit(mode, n):
        body = {"structured_outputs": {"choice": options}, "alignment": {"mode": mode}}
        choices = server.chat(prompt, n=n, seed=1, temperature=1, **body).json()["choices"]
        assert {choice["alignment"]["exact"] for choice in choices} == {mode == "exact"}
        return p_value([choice["message"]["content"] for choice in choices], truth)

    assert fit("exact", 1000) > ALPHA
    assert fit("mask", 100) < ALPHA
    scored = server.choice(
        prompt, structured_outputs={"choice": options}, alignment={"probabilities": True}
    )
    assert scored["alignment"]["probabilities"] == pytest.approx(
        dict.fromkeys(options, 0) | truth, abs=0.01
    )
    assert scored["alignment"]["recomputed"] < scored["alignment"]["rollouts"]


def test_prompts_that_part_within_a_block_share_it_and_keep_their_answers(server):
    def ask(name, salt):
        prompt = f"Reply in JSON with the name and the age of this person: {name} is 31."
        body = {"seed": 1, "temperature": 0, "logprobs": True, "cache_salt": salt}
        before = server.metric("vllm:prefix_cache_hits_total")
        choice = server.choice(prompt, alignment={"mode": "mask"}, **body, **shaped(PERSON))
        scores = [token["logprob"] for token in choice["logprobs"]["content"]]
        return scores, server.metric("vllm:prefix_cache_hits_total") - before

    for name in "Ann", "Eve":  # The second shows in which block such prompts part.
        ask(name, "shared")
    (alone, none), (after, hits) = ask("Bob", "alone"), ask("Bob", "shared")
    assert after == pytest.approx(alone, abs=1e-3)
    assert none == 0 < hits % 32


def test_a_long_nested_answer_is_valid_at_any_max_tokens(server):
    step = closed(title=TEXT, minutes={"type": "integer"}, tools={"type": "array", "items": TEXT})
    schema = closed(dish=TEXT, steps={"type": "array", "items": step, "minItems": 1}, tip=TEXT)
    prompt = "Write a very long and detailed recipe for lasagne, with twenty steps, as JSON."

    def ask(limit):
        return server.chat(prompt, max_tokens=limit, seed=limit, **shaped(schema)).json()

    limits = range(24, 97, 4)
    replies = list(ThreadPoolExecutor(20).map(ask, limits))
    for limit, reply in zip(limits, replies, strict=True):
        jsonschema.validate(json.loads(reply["choices"][0]["message"]["content"]), schema)
        assert reply["usage"]["completion_tokens"] <= limit
    assert sum(reply["choices"][0]["finish_reason"] == "length" for reply in replies) > 10


def test_the_closing_has_the_models_own_logprobs(server):
    schema = closed(essay={"type": "string", "minLength": 1}, done={"type": "boolean"})
    body = {
        "max_tokens": 20,
        "temperature": 0,
        "logprobs": True,
        "top_logprobs": 2,
        **shaped(schema),
    }
    choice = server.choice("Write a long essay on rivers.", **body)
    tokens = choice["logprobs"]["content"]
    assert choice["finish_reason"] == "length"
    assert "".join(token["token"] for token in tokens) == choice["message"]["content"]
    assert all(token["logprob"] < 0 and len(token["top_logprobs"]) == 2 for token in tokens)


def test_a_seed_reproduces_with_drafts_or_without_streamed_or_not(server):
    body = {"seed": 5, "temperature": 1, "max_tokens": 60, **shaped(PERSON)}
    first = server.choice(ANN, **body)["message"]["content"]
    assert server.choice(ANN, logprobs=True, **body)["message"]["content"] == first  # No drafts.
    events = server.events(ANN, **body)
    assert streamed(events) == first
    assert len(events) > 3
    assert events[-1]["choices"][0].keys() >= {"verification", "alignment"}


def test_a_settled_span_takes_one_step(server):
    schema = closed(requires_human_agent={"type": "boolean"}, customer_is_angry={"type": "boolean"})
    for _ in range(3):
        before = server.metric("vllm:iteration_tokens_total_count")
        choice = server.choice("Triage: it broke.", temperature=0, **shaped(schema))
    assert (
        server.metric("vllm:iteration_tokens_total_count") - before
        < choice["alignment"]["tokens"] / 2
    )


def test_preempted_cancelled_and_malformed_requests_harm_no_other(server):
    essay = {
        "max_tokens": 200,
        "temperature": 0.8,
        **shaped(closed(essay={"type": "string", "minLength": 400})),
    }

    def write(seed):
        prompt = f"Essay {seed}. " + "Write about rivers and the sea. " * 16
        return server.choice(prompt, seed=seed, **essay)["message"]["content"]

    def hang_up(stream):
        body = {
            "messages": [{"role": "user", "content": "Go on for ever."}],
            "stream": stream,
            "n": 2,
        }
        body |= {"structured_outputs": {"regex": "[a-z ]{1500}"}, "max_tokens": 1600}
        if stream:
            with server.http.stream("POST", "/v1/chat/completions", json=body) as response:
                next(response.iter_lines())
        else:
            with pytest.raises(httpx.ReadTimeout):
                server.http.post("/v1/chat/completions", json=body, timeout=2)

    alone, preemptions = write(15), server.metric("vllm:num_preemptions_total")
    with ThreadPoolExecutor(20) as pool:
        essays = pool.map(write, range(16))
        hung_up = [pool.submit(hang_up, stream) for stream in (True, False)]
        assert server.chat("Hi", structured_outputs={"grammar": "root ::= ("}).status_code == 400
        essays = list(essays)
    assert [each.result() for each in hung_up] == [None, None]
    assert server.metric("vllm:num_preemptions_total") > preemptions
    assert essays[15] == alone
    assert all(len(json.loads(text)["essay"]) >= 400 for text in essays)
    server.choice("Hi", max_tokens=1)
    states = ("vllm:num_requests_running", "vllm:num_requests_waiting")
    wait_until(lambda: not any(map(server.metric, states)), seconds=30)
    assert server.metric("vllm:kv_cache_usage_perc") == 0
    assert server.metric("gad_requests_total", outcome="cancelled") >= 2


def test_failed_checks_are_a_422_or_an_error_event(server):
    body = shaped(closed(secret={"type": "integer", "x-check": {"rule": "false"}})) | {"retries": 1}
    response = server.chat("The password is swordfish.", **body)
    error = response.json()["error"]
    assert (response.status_code, response.headers["x-should-retry"]) == (422, "false")
    assert (error["code"], error["violations"][0]["path"]) == ("checks_failed", "/secret")
    assert "secret" in error["candidate"]
    events = server.events("The password is swordfish.", **body)
    assert events[-1]["error"]["code"] == "checks_failed"
    assert not any(char.isdigit() for char in streamed(events))
    log = server.log.read_text()
    assert "failed: rule" in log
    assert "swordfish" not in log


def refund(order, check):
    parameters = closed(order={"enum": [order], "x-check": check})
    tools = [{"type": "function", "function": {"name": "refund", "parameters": parameters}}]
    return {"tools": tools, "tool_choice": {"type": "function", "function": {"name": "refund"}}}


def test_a_call_is_checked_against_the_operators_table(server):
    (call,) = server.choice("Refund it.", **refund(1042, {"lookup": "orders"}))["message"][
        "tool_calls"
    ]
    assert json.loads(call["function"]["arguments"]) == {"order": 1042}
    unknown = server.chat("Refund it.", **refund(1043, {"lookup": "orders"}))
    assert (unknown.status_code, unknown.json()["error"]["attempts"]) == (422, 1)
    assert server.chat("Refund it.", **refund(1042, {"lookup": "gone"})).status_code == 503
    assert "tool_calls" not in json.dumps(
        server.events("Refund it.", **refund(1043, {"lookup": "orders"}))
    )


def test_an_unknown_id_in_a_call_does_not_become_a_known_one(server):
    body = refund(0, {})
    body["tools"][0]["function"]["parameters"] = closed(order=TEXT | {"x-check": {"in": "orders"}})
    response = server.chat(
        "Refund order 1043.", temperature=0, context={"orders": ["1042"]}, **body
    )
    assert response.status_code == 422
    assert "1042" not in response.json()["error"]["candidate"]


def test_a_call_is_never_cut_short(server):
    body = refund(0, {})
    body["tools"][0]["function"]["parameters"] = closed(note={"type": "string", "minLength": 60})
    response = server.chat("Write a long note.", max_tokens=45, temperature=0, **body)
    assert (response.status_code, response.json()["error"]["code"]) == (422, "length")


def test_a_scratchpad_comes_back_as_reasoning(server):
    body = {"scratchpad": 20, "temperature": 0, **shaped(closed(answer={"enum": [41, 42, 43]}))}
    reply = server.chat("What is 6 times 7?", **body).json()
    message = reply["choices"][0]["message"]
    assert message["reasoning"]
    assert json.loads(message["content"]).keys() == {"answer"}
    assert reply["usage"]["completion_tokens"] < reply["choices"][0]["alignment"]["tokens"]
    events = server.events("What is 6 times 7?", **body)
    assert (streamed(events, "reasoning"), streamed(events)) == (
        message["reasoning"],
        message["content"],
    )


def test_the_prompt_changes_only_with_describe(server):
    schema = closed(q=TEXT | {"x-check": {"quote": {"of": "note"}, "enforce": "steer"}})
    body = {
        "context": {"note": "Tea at four."},
        "return_prompt_text": True,
        "max_tokens": 30,
        **shaped(schema),
    }
    plain, described = (
        server.chat("When?", describe=flag, **body).json() for flag in (False, True)
    )
    assert "Tea" not in plain["prompt_text"]
    assert "note" in plain["choices"][0]["verification"]["warnings"][0]
    assert "Tea at four." in described["prompt_text"]
    assert '"required": ["q"]' in described["prompt_text"]


def test_a_language_answer_runs_on_its_tables(server):
    language = {"name": "sqlite", "ddl": "CREATE TABLE singer (name TEXT, age INT);"}
    body = {"language": language, "describe": True, "temperature": 0, "max_tokens": 80}
    query = server.choice("Write SQL that counts the singers.", **body)["message"]["content"]
    database = sqlite3.connect(":memory:")
    database.execute(language["ddl"])
    assert database.execute(query).description


def test_the_check_route_runs_no_model(server):
    schema = {"type": "array", "contains": {"const": 1}}
    reply = server.http.post(
        "/v1/grammars/check", json={"texts": ["[1]", "[2]", "{}"], **shaped(schema)}
    ).json()
    assert [(each["grammar"], each["checker"]) for each in reply["results"]] == [
        (True, True),
        (True, False),
        (False, False),
    ]
    assert {"path": "/contains", "keyword": "contains", "enforced": "checker"} in reply[
        "constraints"
    ]
    call = '<tool_call>\n{"name": "refund", "arguments": {"order": 1043}}\n</tool_call>'
    reply = server.http.post(
        "/v1/grammars/check", json={"texts": [call], **refund(1043, {"lookup": "orders"})}
    )
    assert [(each["grammar"], each["checker"]) for each in reply.json()["results"]] == [
        (True, False)
    ]


def test_our_route_is_documented_and_needs_the_key(server):
    assert httpx.post(f"{server.url}/v1/grammars/check", json={}).status_code == 401
    document = server.http.get("/openapi.json").json()
    assert "/v1/grammars/check" in document["paths"]
    assert "alignment" in document["components"]["schemas"]["ChatCompletionRequest"]["properties"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"alignment": {"mode": "best"}}, "alignment.mode"),
        ({"alignment": {"speed": 1}}, "alignment.speed"),
        ({"alignment": {"budget": 10**9}}, "alignment.budget"),
        (
            {"alignment": {"probabilities": True}, "structured_outputs": {"regex": "a"}},
            "probabilities",
        ),
        ({"retries": 99}, "retries"),
        ({"ignore_eos": True}, "ignore_eos"),
        ({"max_tokens": 2}, "needs"),
        ({"guided_regex": "a"}, "more than one"),
        ({"vllm_xargs": {"gadserve": 1}}, "vllm_xargs"),
        (
            {"structured_outputs": {"json": PERSON, "whitespace_pattern": " *"}},
            "whitespace_pattern",
        ),
        ({"structured_outputs": None, "scratchpad": 5}, "scratchpad"),
        ({"structured_outputs": None, "guided_choice": 5}, "guided_choice"),
        ({"structured_outputs": None, "language": {"name": "sqlite", "database": "x"}}, "database"),
    ],
)
def test_a_field_is_honoured_or_refused_by_name(server, fields, named, stream):
    response = server.chat("Hi", stream=stream, **{"structured_outputs": {"json": PERSON}} | fields)
    assert response.status_code == 400
    assert named in response.json()["error"]["message"]


def test_vllms_own_settings_reach_a_rollout(server):
    body = {"structured_outputs": {"choice": ["A", "B"]}, "temperature": 0}
    tokens = [
        server.http.post("/tokenize", json={"prompt": word}).json()["tokens"][0] for word in "AB"
    ]
    for token, word in zip(tokens, "AB", strict=True):
        assert server.choice("Pick.", logit_bias={token: 50}, **body)["message"]["content"] == word
    for bad, word in ("AB", "BA"):
        assert server.choice("Pick.", bad_words=[bad], **body)["message"]["content"] == word
    assert server.chat("Pick.", prompt_logprobs=1, **body).json()["prompt_logprobs"][1]
    sampling = {"top_p": 0.9, "top_k": 20, "repetition_penalty": 1.1, "frequency_penalty": 0.5}
    content = server.choice(ANN, max_tokens=60, **sampling, **shaped(PERSON))["message"]["content"]
    jsonschema.validate(json.loads(content), PERSON)


def test_the_other_routes_are_constrained_and_checked(server):
    form = shaped(closed(x=TEXT | {"x-check": {"in": "xs"}})) | {"context": {"xs": ["only"]}}
    batch = [[{"role": "user", "content": word}] for word in ("One", "Two")]
    choices = server.http.post(
        "/v1/chat/completions/batch", json={"messages": batch, **form}
    ).json()["choices"]
    assert [json.loads(choice["message"]["content"]) for choice in choices] == [{"x": "only"}] * 2
    tool = {"name": "f", "input_schema": closed(x={"const": 1})}
    body = {"model": MODEL, "max_tokens": 60, "messages": batch[0], "tools": [tool]}
    reply = server.http.post(
        "/v1/messages", json=body | {"tool_choice": {"type": "tool", "name": "f"}}
    )
    assert reply.json()["content"][-1]["input"] == {"x": 1}
