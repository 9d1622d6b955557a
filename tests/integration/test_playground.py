"""The playground, driven in Chromium against the real server."""

import json
import os
from collections.abc import Iterator
from typing import Any

import pytest
from playwright.sync_api import Page, expect, sync_playwright

from tests.deploy.test_dashboard import FRUIT, PROMPT
from tests.deploy.test_deploy import program

SIDES = ("#mask", "#auto")


@pytest.fixture
def page(server: Any) -> Iterator[Page]:
    """Open the page. Afterwards, check that it raised nothing and called only its server."""
    chromium = program("chromium")
    errors: list[str] = []
    urls: list[str] = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1360, "height": 760})
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: urls.append(request.url))
        page.goto(f"{server.url}/playground")
        page.fill("#key", server.api_key)
        yield page
        browser.close()
    assert not errors
    assert all(url.startswith(f"{server.url}/") for url in urls)


def compare(page: Page) -> None:
    page.click("#run")
    expect(page.locator("#run")).to_be_enabled(timeout=600_000)


def paste(page: Page, prompt: str, properties: dict[str, Any], context: dict[str, Any]) -> None:
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    page.fill("#prompt", prompt)
    page.fill("#constraint", json.dumps(schema | {"additionalProperties": False}))
    page.fill("#context", json.dumps(context))
    page.fill("#temperature", "0")
    compare(page)


def test_the_routing_example_shows_a_distribution_on_each_side(page: Page) -> None:
    options = json.loads(page.input_value("#constraint"))
    compare(page)
    for side in SIDES:
        assert page.inner_text(f"{side} .answer") in options
        assert page.locator(f"{side} .bar span").all_inner_texts() == sorted(options)
        shares = page.locator(f"{side} .bar b").all_inner_texts()
        assert sum(float(share.rstrip("%")) for share in shares) == pytest.approx(100, abs=0.5)
    if path := os.environ.get("PLAYGROUND_SCREENSHOT"):
        page.screenshot(path=path, full_page=True)


def test_a_quote_is_lit_in_its_source_and_a_drop_gives_its_reason(page: Page) -> None:
    # The emoji shifts UTF-16 offsets, and the tags must stay text.
    passage = "🍏 We sell <b>apples</b> daily."
    quote = {"const": "<b>apples</b>", "x-check": {"quote": {"of": "kb"}, "enforce": "verify"}}
    context = {"stock": ["apple"], "kb": {"kb-1": passage}}
    paste(page, PROMPT, {"fruit": FRUIT, "quote": quote}, context)
    for side in SIDES:
        assert page.inner_text(f"{side} mark") == "<b>apples</b>"
        assert passage in page.inner_text(f"{side} .source")
    assert page.locator(".result b").count() == 0
    assert page.inner_text("#mask .fault code").startswith("/fruit/1")
    assert "pear" not in page.inner_text("#mask .answer")


def test_each_refusal_says_why(page: Page) -> None:
    paste(page, "Yes or no?", {"ok": {"type": "boolean", "x-check": {"rule": "false"}}}, {})
    assert page.inner_text("#mask .error").startswith("422 checks_failed")
    assert page.inner_text("#mask .fault code") == "/ok · rule"

    page.fill("#key", "wrong")
    compare(page)
    assert "API key" in page.inner_text("#mask .error")

    page.fill("#constraint", "{")
    compare(page)
    assert "not JSON" in page.inner_text("#problem")
