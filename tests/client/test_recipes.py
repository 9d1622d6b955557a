"""Each program of docs/recipes.md, run as it is printed."""

import json
import re

import pytest

from tests.support.paths import ROOT

INVOICES, HELPDESK, AGENT = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL
)


@pytest.fixture
def run(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", server.api_key)

    def run(program):
        exec(program, variables := {"__name__": "recipe"})
        return variables

    return run


def test_the_invoice_that_does_not_add_up_goes_to_review(run):
    result = run(INVOICES)
    assert result["booked"] == {"A-1": result["Invoice"](net=200, tax=38, total=238)}
    assert "/total" in result["to_review"]["A-2"]


def test_the_helpdesk_streams_its_answer_and_shows_the_source(run, capsys):
    run(HELPDESK)
    streamed, _, cited = capsys.readouterr().out.partition("\nSee ")
    assert cited == "{source}: {sentence}\n".format(**json.loads(streamed))
    assert "five working days" in cited


def test_the_agent_pays_one_refund_and_escalates_the_other(run):
    result = run(AGENT)
    (call,) = result["escalated"]
    assert result["paid"] == {1042: 40}
    assert json.loads(call.arguments) == {"order": 1043, "dollars": 250}
