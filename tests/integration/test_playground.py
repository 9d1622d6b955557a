"""The playground, driven in Chromium against the real server."""

import json
import os
import re
import subprocess
import sys
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.asking import ESSAY
from tests.support.programs import program
from tests.support.relay import Relay
from tests.support.toy import closed
from tests.support.waiting import wait_until

SIDES = ("#mask", "#auto")
PATIENCE = 600_000


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def relay(server):
    with closing(Relay(server.url)) as relay:
        yield relay


@pytest.fixture
def page(browser, server, relay):
    """Open the page. Afterwards, check that it raised nothing and called only its server."""
    errors, urls = [], []
    with closing(browser.new_page(viewport={"width": 1360, "height": 760})) as page:
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: urls.append(request.url))
        page.goto(f"{relay.url}/playground")
        page.fill("#key", server.api_key)
        yield page
    assert not errors
    assert all(url.startswith(f"{relay.url}/") for url in urls)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def compare(page):
    press(page, "Compare")
    expect(page.locator("#run")).to_have_text("Compare", timeout=PATIENCE)


def example(page, name):
    press(page, name)
    compare(page)
    assert page.inner_text("#point") and not page.inner_text("#problem")
    return page.inner_text("#difference")


def type_in(page, prompt, constraint, context=None):
    press(page, "Your own")
    page.fill("#prompt", prompt)
    page.fill("#constraint", constraint if isinstance(constraint, str) else json.dumps(constraint))
    page.fill("#context", json.dumps(context) if context else "")
    page.uncheck("#describe")


def answer(page, side):
    return json.loads(page.inner_text(f"{side} .answer"))


def bars(page, side, title):
    group = page.locator(f"{side} .result > div", has=page.get_by_role("heading", name=title))
    names, shares = (group.locator(f".bar {part}").all_inner_texts() for part in ("span", "b"))
    return {name: float(share.rstrip("%")) for name, share in zip(names, shares, strict=True)}


def test_routing_shows_the_skew_of_masking(page):
    assert example(page, "Routing").startswith('Masking gives "The legal team"')
    for side in SIDES:
        shares = bars(page, side, "Probabilities")
        assert list(shares) == json.loads(page.input_value("#constraint"))
        assert sum(shares.values()) == pytest.approx(100, abs=0.5)
    if path := os.environ.get("PLAYGROUND_SCREENSHOT"):
        page.screenshot(path=path, full_page=True)


def test_helpdesk_shows_a_real_citation_beside_a_false_one(page):
    example(page, "Helpdesk")
    passages = json.loads(page.input_value("#context"))["passages"]
    masked, ours = (answer(page, side) for side in SIDES)
    assert masked["sentence"] not in passages.get(masked["source"], "")
    assert page.inner_text("#auto mark") == ours["sentence"] in passages[ours["source"]]


def test_receipt_reports_the_total(page):
    assert example(page, "Receipt").endswith("Only gadserve says not to trust /total.")


def test_refund_reads_as_a_check_doing_its_job(page):
    assert "gadserve refuses" in example(page, "Refund")
    assert "250" not in page.inner_text("#mask .answer")
    assert "a check caught it" in page.inner_text("#auto .refusal")
    assert "250 is greater than the maximum" in page.inner_text("#auto .fault")


def test_invoice_shows_where_each_value_is_printed(page):
    example(page, "Invoice")
    assert answer(page, "#mask") != answer(page, "#auto") == {"date": "2027-03-14", "total": 1488.1}
    assert page.locator("#auto mark").all_inner_texts() == ["14.03.2027", "1.488,10"]


def test_confidence_is_lowest_for_the_guess(page):
    example(page, "Confidence")
    shares = bars(page, "#auto", "Confidence")
    assert shares["/age"] < 30 < min(shares["/name"], shares["/city"])


def test_a_long_integer_goes_out_and_comes_back_as_typed(page):
    type_in(page, "Which id?", '{"enum": [1234567890123456789]}')
    compare(page)
    assert page.locator(".answer").all_inner_texts() == ["1234567890123456789"] * 2


def test_booleans_get_bars_and_options_keep_their_order(page):
    prompt = 'Repeat this exactly: {"ok": true, "stars": "5"}'
    type_in(page, prompt, closed(ok={"type": "boolean"}, stars={"enum": ["x", "5", "1"]}))
    compare(page)
    assert list(bars(page, "#auto", "Probabilities of /ok")) == ["true", "false"]
    assert list(bars(page, "#auto", "Probabilities of /stars")) == ["x", "5", "1"]


def test_an_enum_within_examples_is_no_option(page):
    type_in(page, "Say 1.", {"type": "integer", "examples": [{"enum": ["a"]}]})
    compare(page)
    assert page.locator(".answer").count() == 2


def test_a_quote_is_lit_in_its_own_source_and_a_dropped_item_is_shown(page):
    # The emoji shifts UTF-16 offsets, and the tags must stay text.
    passage = "🍏 We sell <b>apples</b> daily."
    quote = {"const": "<b>apples</b>", "x-check": {"quote": {"of": "kb"}, "enforce": "verify"}}
    stocked = {"x-check": {"in": "stock", "enforce": "verify"}}
    fruit = {"type": "array", "items": {"type": "string"} | stocked, "x-check": {"on_fail": "drop"}}
    context = {"stock": ["apple"], "other": {"1": passage}, "kb": {"1": passage}}
    prompt = 'Repeat this exactly: {"fruit": ["pear", "apple"]}'
    type_in(page, prompt, closed(fruit=fruit, quote=quote), context)
    compare(page)
    assert page.inner_text("#auto mark") == "<b>apples</b>"
    assert page.inner_text("#auto .source").split("\n") == ["kb[1]", passage]
    assert answer(page, "#auto")["fruit"] == ["apple"]
    assert page.inner_text("#auto .fault pre") == '"pear"'


def test_a_source_under_context_reaches_the_model(page):
    press(page, "Routing")
    page.fill("#context", '{"notes": "The sky is green."}')
    with page.expect_request("**/chat/completions") as sent:
        compare(page)
    assert sent.value.post_data_json["describe"] is True


def test_what_was_typed_survives_another_example_and_a_reload(page, server):
    original = page.input_value("#prompt")
    page.fill("#prompt", "My own words")
    press(page, "Receipt")
    page.reload()
    press(page, "Routing")
    assert (page.input_value("#prompt"), page.inner_text("#point")) == ("My own words", "")
    assert server.api_key not in page.evaluate("JSON.stringify(localStorage)")
    press(page, "Undo my changes")
    assert page.input_value("#prompt") == original


def test_cancelling_stops_the_server_s_work(page, server):
    before = server.metric("gad_requests_total", schema="playground", outcome="cancelled")
    type_in(page, ESSAY, {"type": "string", "minLength": 3000})
    page.fill("#tokens", "1900")
    press(page, "Compare")
    wait_until(lambda: server.metric("vllm:num_requests_running"))
    press(page, "Cancel")
    expect(page.locator(".result")).to_have_text(["Cancelled."] * 2)
    cancelled = {"schema": "playground", "outcome": "cancelled"}
    wait_until(lambda: server.metric("gad_requests_total", **cancelled) == before + 2)


@pytest.mark.parametrize(
    ("language", "runner"), [("curl", "bash"), ("Python", sys.executable)], ids=["curl", "python"]
)
def test_a_copied_request_runs(page, server, language, runner):
    text = 'it\'s $HOME `id` \\ """\nJSON\né'
    type_in(page, text, [text])
    press(page, f"Copy as {language}")
    env = os.environ | {"VLLM_API_KEY": server.api_key}
    snippet = page.text_content("#snippet pre")
    out = subprocess.run([runner, "-c", snippet], env=env, capture_output=True, check=True).stdout
    reply = json.loads(out)
    assert reply.get("choices", [reply])[0]["message"]["content"] == text


def test_each_problem_is_in_words_and_goes_when_it_is_mended(page, server):
    problem = page.locator("#problem")
    for key, message in (("", "wants an API key"), ("wrong", "does not accept this API key")):
        page.fill("#key", key)
        compare(page)
        expect(problem).to_contain_text(message)
    page.fill("#key", server.api_key)
    expect(problem).to_be_empty()
    for constraint, message in (
        ("{", "The constraint is not JSON"),
        ('{"type": "string", "x-check": {"quote": "kb"}}', "Input should be an object"),
        ('[{"function": {"name": "f", "parameters": 1}}]', "parameters: Input should be an object"),
    ):
        type_in(page, "Hello", constraint)
        expect(problem).to_be_empty()
        compare(page)
        expect(problem).to_contain_text(message)
        assert not re.search(r"_Argument|validation error|'loc'", problem.inner_text())


def test_a_server_that_goes_away_and_comes_back(page, server, relay):
    type_in(page, ESSAY, {"type": "string", "minLength": 3000})
    page.fill("#tokens", "1900")
    press(page, "Compare")
    wait_until(lambda: server.metric("vllm:num_requests_running"))
    relay.close()
    expect(page.locator("#problem")).to_contain_text("does not answer", timeout=PATIENCE)
    relay.open()
    assert example(page, "Routing")


def test_a_phone_s_screen_holds_the_page_and_the_focus_stays(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.focus("#run")
    page.keyboard.press("Enter")
    expect(page.locator("#difference")).not_to_be_empty(timeout=PATIENCE)
    expect(page.locator("#run")).to_be_focused()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    tops = page.locator("#temperature, #tokens").evaluate_all("all => all.map(e => e.offsetTop)")
    assert tops[0] == tops[1]
