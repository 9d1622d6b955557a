"""`gad compare`."""

from gadserve.commands.compare import by_field, picture

from tests.support.batches import gad
from tests.support.paths import ROOT


def test_the_picture_says_where_masking_went_wrong():
    drawn = picture({"card_a": 0.5, "card_b": 0.4, "cash": 0.1}, {"card_a": 0.2, "cash": 0.8})
    assert "Total variation: 0.70" in drawn
    assert 'They part at "car": masking goes that way 90% of the time' in drawn
    assert "\x1b" not in picture({"\x1b[2J": 1}, {"a": 1})


def test_the_field_that_differs_most_comes_first():
    masked = [{"id": 1, "lines": [{"team": team}]} for team in ["legal"] * 18 + ["billing"] * 2]
    first, second = by_field(masked, [{"id": 1, "lines": [{"team": "billing"}]}] * 20)
    assert (first["Field"], first["Value"]) == ("/lines/*/team", '["billing"]')
    assert (first["masking"], first["aligned"], first["Difference"].sign) == ((2, 20), (20, 20), 1)
    assert (second["Field"], second["Difference"].sign) == ("/id", 0)


def test_compare_shows_both_sides(server, capsys):
    flags = ["--url", server.url, "--api-key", server.api_key]
    assert gad("compare", ROOT / "examples/intent.json", *flags) == 0
    out = capsys.readouterr().out
    assert all(word in out for word in ("masking", "aligned", "transfer_failed", "They part at"))
