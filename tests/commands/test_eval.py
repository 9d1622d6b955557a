"""`gad eval`, against mock servers whose accuracy is known, and a real one."""

import json
import random
from decimal import Decimal

import pytest
from aiohttp import web
from gadserve.commands.evaluation.matching import in_order_of, judged_values, matches

from loadtest.harness.mock import completion, mock_server
from tests.support.asking import TEAM, TICKET, shaped
from tests.support.batches import gad, line, prompt_of, write

RIGHT = {"name": "Ada", "total": 5}
WRONG = {"name": "Ada", "total": 9}
REFUSAL = {"error": {"code": "checks_failed", "message": "It is not printed."}}


def answered(data, confidence=None, **verification):
    alignment = {"tokens": 30, "confidence": confidence}
    return completion(json.dumps(data), verification=verification, alignment=alignment)


@pytest.fixture
def evaluate(tmp_path, capsys):
    def run(answer, labels=(RIGHT,) * 40, flags=()):
        """`answer` gets the example's number and the mode. Return the report with single spaces."""

        async def reply(request):
            body = await request.json()
            is_masked = body["alignment"].get("mode") == "mask"
            assert is_masked or body["alignment"]["learn"] is False
            mode = "masking" if is_masked else "describe" if body.get("describe") else "aligned"
            result = answer(int(await prompt_of(request)), mode)
            return web.json_response(result, status=422 if "error" in result else 200)

        lines = [line(f"e{n}", str(n), expected=label) for n, label in enumerate(labels)]
        with mock_server(reply) as url:
            assert gad("eval", write(tmp_path / "in.jsonl", lines), "--url", url, *flags) == 0
        return " ".join(capsys.readouterr().out.split())

    return run


def right_for(**counts):
    return lambda number, mode: answered(RIGHT if number < counts[mode] else WRONG)


def test_it_shows_which_field_gains(evaluate):
    report = evaluate(right_for(masking=10, aligned=30, describe=30))
    assert "masking 25% (10/40) 75% (30/40)" in report
    assert "aligned 75% (30/40) +50 [+31, +64] 25% (10/40)" in report
    assert "/total 25% (10/40) 75% (30/40) +50 [+31, +64]" in report
    assert "/name 100% (40/40) 100% (40/40) +0 [-7, +7]" in report
    assert report.endswith("Fields that are better than under masking: /total.")


@pytest.mark.parametrize(
    ("masking", "aligned", "describe", "advice"),
    [
        (10, 30, 31, "Use gadserve's defaults"),
        (10, 12, 35, 'Use "describe": true'),
        (20, 22, 21, "No difference."),
        (35, 10, 10, "Keep masking."),
    ],
)
def test_it_recommends_only_what_is_beyond_noise(evaluate, masking, aligned, describe, advice):
    report = evaluate(right_for(masking=masking, aligned=aligned, describe=describe))
    assert f"RECOMMENDATION {advice}" in report


def test_a_flag_or_a_refusal_makes_a_wrong_answer_loud(evaluate):
    def answer(number, mode):
        if number < 20 or mode == "masking":
            return answered(RIGHT if number < 20 else WRONG)
        return REFUSAL if number % 2 else answered(WRONG, overruled=["/total"])

    report = evaluate(answer)
    assert "aligned 50% (20/40) +0 [-7, +7] 0% (0/40) 25% (10/40) 25% (10/40)" in report
    assert "No difference in accuracy, but use gadserve's defaults for the flags" in report


def test_the_threshold_is_the_lowest_that_reaches_the_precision(evaluate):
    def answer(number, mode):
        return answered(RIGHT if number >= 10 else WRONG, {"/total": number / 40})

    assert "aligned 0.25 75% (30/40) 100% (30/30)" in evaluate(answer, flags=["--precision", 1])
    report = evaluate(answer, flags=["--precision", 0.9])
    assert "aligned 0.175 82% (33/40) 91% (30/33)" in report
    assert "Flag e9 /total 5 9 0.23 e8" in report  # The most confident mistake comes first.


def test_a_server_that_does_not_align_is_scored_once(evaluate):
    modes = set()

    def answer(number, mode):
        modes.add(mode)
        return completion(json.dumps(RIGHT))

    report = evaluate(answer)
    assert modes == {"masking"} and "masking 100% (40/40)" in report and "does not align" in report


def test_a_fault_of_the_server_counts_against_no_mode(evaluate):
    def answer(number, mode):
        is_faulty = (number, mode) == (3, "describe")
        return {"error": {"message": "Too long."}} if is_faulty else answered(RIGHT)

    report = evaluate(answer)
    assert "NOT SCORED: 1 e3, describe: Too long." in report and "masking 100% (39/39)" in report


@pytest.mark.parametrize(
    "label",
    [RIGHT, {"name": "pay", "arguments": RIGHT}, [{"name": "pay", "arguments": RIGHT}]],
)
def test_a_tool_call_is_labelled_by_its_arguments_or_whole(evaluate, label):
    reply = answered(None, {"/total": 0.8})
    call = {"function": {"name": "pay", "arguments": json.dumps(RIGHT)}}
    reply["choices"][0]["message"] = {"content": None, "tool_calls": [call]}
    report = evaluate(lambda *_: reply, [label])
    assert "aligned 100% (1/1)" in report and "aligned 0.8 100% (1/1)" in report


def test_the_page_stands_alone_and_keeps_text_as_text(evaluate, tmp_path):
    page, markup = tmp_path / "report.html", "<script>\x1b$title</script>"
    report = evaluate(lambda *_: answered({markup: markup}), [{markup: 1}], ["--html", page])
    html = page.read_text()
    assert "&lt;script&gt;" in html and "Recommendation" in html
    assert not any(word in html for word in ("<script", "src=", "href=", "url("))
    assert "\x1b" not in report


def test_labels_in_another_spelling_are_pointed_out(evaluate):
    report = evaluate(
        lambda *_: answered({"n": 1, "day": "2026-04-22"}), [{"n": 1, "day": "4/22/2026"}]
    )
    assert "RECOMMENDATION First check the labels of /day:" in report


def test_a_file_without_labels_says_so(tmp_path):
    assert "Line 1: It needs an expected value" in gad("eval", write(tmp_path / "in", [line("a")]))


@pytest.mark.parametrize(
    ("answer", "expected", "is_right"),
    [
        ("12.50", Decimal("12.5"), True),
        (3, Decimal("3.0"), True),
        (" Ada ", "Ada", True),
        ({"a": 1, "reasoning": "..."}, {"a": 1}, True),
        ({}, {"a": None}, True),
        ("007", "7", False),
        ("ada", "Ada", False),
        (1, True, False),
        (0, None, False),
        ([1, 2], [2, 1], False),
        ([1, 2], [1], False),
        ("sNaN", 1, False),
        (1234567890123456789, 1234567890123456788, False),
    ],
)
def test_what_counts_as_right(answer, expected, is_right):
    assert matches(answer, expected) is is_right


def test_any_order_forgives_the_order_and_nothing_else():
    rng = random.Random(0)
    for _ in range(200):
        label = [{"n": rng.randrange(3), "tags": rng.sample("abc", 2)} for _ in range(4)]
        answer = [{"n": each["n"], "tags": each["tags"][::-1]} for each in rng.sample(label, 4)]
        assert matches(answer, in_order_of(answer, label))
        assert not matches(answer[1:], in_order_of(answer[1:], label))
        answer[0]["n"] = 7
        wrong = [p for p, right in judged_values(answer, in_order_of(answer, label)) if not right]
        assert wrong == [(0, "n")]


def test_on_a_real_server_masking_runs_no_check(server, tmp_path, capsys):
    example = line("ticket", "Name a team, as JSON.", expected={"team": TEAM})
    example["body"] |= shaped(TICKET) | {"context": {"teams": [TEAM]}}
    example["body"] |= {"temperature": 0, "max_tokens": 24}
    source = write(tmp_path / "in.jsonl", [example])
    assert gad("eval", source, "--url", server.url, "--api-key", server.api_key) == 0
    report = " ".join(capsys.readouterr().out.split())
    assert "/team 0% (0/1) 100% (1/1)" in report and "none reaches it" not in report
