"""What a source states, by its own conventions."""

from datetime import date
from decimal import Decimal

import pytest
from babel.dates import format_date
from babel.numbers import format_currency
from gadserve.stating.statements import Statements
from hypothesis import given, settings
from hypothesis import strategies as st


def stated(text, decimal=None, order=None):
    values = Statements({"": text}, decimal, order).values()
    return {str(v) if isinstance(v, date) else f"{v.normalize():f}" for v in values}


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("Summe 1.488,10 €", "1488.1"),
        ("Total: $1,488.10.", "1488.1"),
        ("CHF 1'488.10", "1488.1"),
        ("1\u202f488,10", "1488.1"),
        ("1 488,10", "1488.1"),
        ("₹1,00,000", "100000"),
        ("Refund (12.50)", "-12.5"),
        ("Refund ($12.50)\nThanks", "-12.5"),
        ("The fee ($12.50) is due", "12.5 -12.5"),
        ("Discount -5.59", "-5.59"),
        ("Discount RM-5.59", "-5.59"),
        ("Discount -$5.59", "-5.59"),
        ("Discount 5.59-", "-5.59"),
        ("Flour (1.5 kg)\n-Tea 5\nINV-2024", "1.5 5 2024"),
        ("Rp.63.000,-", "63000"),
        ("2 RM 5.00", "2 5"),
        ("Try 3 by 03/04/2027", "3 2027-03-04 2027-04-03"),
        ("pages 10-20", "10 20"),
        ("TOTAL RM60.30", "60.3"),
        ("55.90SR 500g x2", "55.9 500 2"),
        ("Member MO26588 at 20:49:59", ""),
        ("Rp 63.000", "63000"),
        ("Tea 13,000\nCake 24,000", "13000 24000"),
        ("Tea 63.000\nCash 1.250.000", "63000 1250000"),
        ("Diesel 1.659 per litre, total 45.20", "1.659 45.2"),
        ("Miete 1.250 und 45,20", "1250 45.2"),
        ("Total 63.000", "63 63000"),
        ("1,2,3", "1 2 3"),
        ("3 March 2027", "2027-03-03"),
        ("March 3rd, 2027", "2027-03-03"),
        ("3. März 2027", "2027-03-03"),
        ("3 de marzo de 2027", "2027-03-03"),
        ("3 марта 2027", "2027-03-03"),
        ("03-MAR-27", "2027-03-03"),
        ("2027年3月4日", "2027-03-04"),
        ("2027-03-04T10:15", "2027-03-04"),
        ("19/10/2018 20:49", "2018-10-19"),
        ("03/04/2027 to 25/04/2027", "2027-04-03 2027-04-25"),
        ("03/04/2027 to 04/25/2027", "2027-03-04 2027-04-25"),
        ("03/04/27 RM 5.00", "2027-04-03 5"),
        ("03/04/2027", "2027-03-04 2027-04-03"),
        ("12 apples 2027", "12 2027"),
    ],
)
def test_usual_spellings(text, values):
    assert stated(text) == set(values.split())


def test_the_caller_settles_what_the_source_leaves_open():
    assert stated("63.000 on 03/04/27", ",", "mdy") == {"63000", "2027-03-04"}
    assert stated("63.000 on 03/04/27", ".", "ymd") == {"63", "2003-04-27"}


def test_each_passage_has_its_own_conventions():
    statements = Statements({"de": "1.250 und 4,20", "us": "1.250 and 4.20"}, None, None)
    assert [place.passage for place in statements.places(Decimal(1250))] == ["de"]


@given(
    st.sampled_from(
        ["en_US", "en_GB", "en_IN", "de_DE", "de_CH", "fr_FR", "es_ES", "pt_BR", "nl_NL"]
    ),
    st.decimals(-(10**8), 10**8, places=2).filter(bool),
    st.dates(date(1990, 1, 1), date(2050, 1, 1)),
)
@settings(derandomize=True, deadline=None, max_examples=300)
def test_what_babel_prints_is_read_back(locale, amount, day):
    text = f"{format_date(day, 'long', locale)}\n{format_currency(amount, 'EUR', locale=locale)}"
    assert set(Statements({"": text}, None, None).values()) == {amount, day}, text


@given(st.text("0123456789 .,-/()'$€:RMpmar\n\xa0٣", max_size=40))
@settings(derandomize=True, deadline=None, max_examples=1000)
def test_any_text_is_read_and_each_span_holds_a_digit(text):
    statements = Statements({"": text}, None, None)
    for value in statements.values():
        for place in statements.places(value):
            assert any(map(str.isdigit, text[place.start : place.end]))
