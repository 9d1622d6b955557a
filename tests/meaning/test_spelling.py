"""Whether one scalar stands for another."""

import random
import re
import subprocess
import sys
import time
from decimal import Decimal

import pytest
from gadserve.meaning.spelling import Relation, abbreviates, is_code, relation, respellings


def pairs(table):
    return [tuple(pair.strip().split(" | ")) for pair in table.replace("\n", ";").split(";")[1:-1]]


SAME = pairs("""
    New York | new_york; ab 1234 | AB-1234; (555) 123-4567 | 5551234567; #1043 | 1043
    555.123.4567 | 555-123-4567; Łódź | lodz; it’s | It's; U.S.A. | usa; Ann@X.com | ann@x.com
    12.5 | 12.50; 1.488,10 | 1488.1; twenty-one | 21; 5 km | five kilometres; $5 | 5 USD
    3 March 2027 | 2027-03-03; Wednesday, March 3rd, 2027 | 2027-03-03; 3pm | 15:00
    2027-03-03 15:00 | 2027-03-03T15:00:00Z; 2027-03-03 | 2027-03-03T00:00:00Z; 12am | 00:00
    2027-03-03T15:00+02:00 | 2027-03-03T13:00:00Z; 25/12/2027 | 2027-12-25; noon | 12:00:00
    3. März 2027 | 2027-03-03; March 3, 2027 at 3:30 p.m. | 2027-03-03T15:30:00
    example.com/x | https://example.com/x; refunds | refund; categories | Category
    dollars | USD; $ | USD; US dollars | usd; euros | EUR; yen | JPY; pounds | GBP; pounds | lb
    Germany | DE; DEU | DE; UK | GB; United Kingdom | UK; California | CA; Norwegian | no
    March 2027 | 2027-03; lbs | pounds
    French | fr; Monday | MON; September | Sept; kilometres | km; celsius | C; hours | h
""")
DIFFERENT = pairs("""
    1.5 | 15; -5 | 5; 10437 | 1043; 10437 | 1034; AB-1234 | AB-1243; $5 | €5; 5 km | 5 miles
    2027-02-30 | 2027-02-03; 2027-13-01 | 2027-01-13; 3pm | 03:00; 3 March | 2027-03-04
    GBP | USD; pounds | USD; dollars | EUR; Sunday | Monday; celsius | F; Austria | Australia
    5 mW | 5 MW; Mb | MB; john@x.com | jane@x.com; a.b@x.com | ab@x.com; TRY | USD
    The parcel came late | The parcel ca; The parcel came late | The parcel
    3pm | 3am; 12 Main Street | 13 Oak Street
    internationalisation | internatio; https://my-site.com | https://mysite.com
""")
UNKNOWN = pairs("""
    urgent | high; purple | red; all | top; try | USD; no | in; no | nor; descending | desc
    dollars | CAD; $ | SGD; pesos | MXN; large | L; cancelled | cancel; Korea | KR
    en-US | en
    3 March | 2027-03-03; March 2027 | 2027-03-01; 03/04/2027 | 2027-03-04; tomorrow | 2027-03-03
    2027-03-03 15:00 | 2027-03-03; 3pm EST | 15:00; Monday 3 March 2027 | 2027-03-03
    1 hour | 60 minutes; 007 | 7; billing | billing_issue; news | new; Roberts | Robert
""")
NEVER_SAME = pairs("""
    C++ | C; C# | C; A+ | A-; A- | A; <5 | >5; 1-23 | 12-3; 1/2 | 12; 1-2 | 12; (5) | 5; x² | x2
    192.168.1.11 | 192.168.11.1; 1.2.3 | 123; 50% | 50; 5k | 5; hundreds | 100; - | _; ≠ | =
    /a/b | /ab; https | http; ms | m; m | min; mW | megawatt; й | и; x -5 | x 5; US | UK
    http://x.com | https://x.com; x.com/aB | x.com/Ab; Monday 3pm | Tuesday 3pm; o | 0
    15:00+02:00 | 15:00; 03/04/2027 | 04/03/2027; 10:00-11:00 | 10:00; 1,5 | 15; UK | UKR
""")
NUMBERS = [
    *((Decimal("100.0"), 100, "SAME"), ("1,000", 1000, "SAME"), ("five", 5, "SAME")),
    *(("$250", 250, "SAME"), ("minus five", -5, "SAME"), ("007", 7, "SAME")),
    *((True, "true", "SAME"), (None, None, "SAME"), (True, False, "DIFFERENT")),
    *((-5, 5, "DIFFERENT"), (250, 100, "DIFFERENT"), ("250 dollars", 25, "DIFFERENT")),
    *(("1.000", 1000, "UNKNOWN"), (True, 1, "UNKNOWN"), ("5k", 5000, "UNKNOWN")),
]


@pytest.mark.parametrize(("one", "other"), SAME)
def test_spellings_of_one_value(one, other):
    assert relation(one, other) is relation(other, one) is Relation.SAME


@pytest.mark.parametrize(
    ("meant", "written", "expected"),
    [*((*p, "DIFFERENT") for p in DIFFERENT), *((*p, "UNKNOWN") for p in UNKNOWN), *NUMBERS],
)
def test_relations(meant, written, expected):
    assert relation(meant, written) is Relation[expected]


@pytest.mark.parametrize(("one", "other"), NEVER_SAME)
def test_what_only_looks_alike_is_not_the_same(one, other):
    assert Relation.SAME not in (relation(one, other), relation(other, one))


def test_abbreviations():
    assert abbreviates("large", "L") and abbreviates("desc", "descending")
    assert abbreviates("extra large", "XL") and abbreviates("PO", "purchase_order")
    assert not any(abbreviates(*pair) for pair in [("large", "S"), ("10437", "1043"), ("a", "")])


def test_codes():
    assert all(map(is_code, ["USD", "usd", "DE", "en", "km", "P1", "CA", "US"]))
    assert not any(map(is_code, ["all", "top", "try", "no", "in", "high", "Germany", "", "day"]))


@pytest.mark.parametrize(
    ("meant", "wanted"),
    [
        ("3 March 2027", ["2027-03-03", "2027-03-03T00:00:00Z"]),
        ("3pm", ["15:00", "15:00:00"]),
        ("2027-03-03 15:00", ["2027-03-03T15:00:00Z"]),
        ("ab 1234", ["AB-1234", "AB1234", "ab_1234"]),
        ("(555) 123-4567", ["5551234567", "555-123-4567"]),
        ("Germany", ["DE", "DEU", "de"]),
        ("dollars", ["USD"]),
        ("UK", ["GB"]),
        ("example.com/x", ["https://example.com/x"]),
        (Decimal("100.0"), [100, "100", "100.00"]),
    ],
)
def test_respellings(meant, wanted):
    assert set(wanted) <= set(respellings(meant))


@pytest.mark.parametrize("meant", ["03/04/2027", "3 March", "2027-02-30", "March 2027"])
def test_a_respelling_guesses_no_date(meant):
    assert not [each for each in respellings(meant) if re.match(r"\d{4}-\d\d-\d\d", str(each))]


def test_sameness_is_symmetric_and_keeps_every_figure():
    rng = random.Random(0)
    pieces = [*"1270-.,:/ e$#()%TZ_'", "2027", "pm", "March", "five", "km", "\ud800", "²", "٣", "é"]
    for _ in range(1500):
        one, other = ("".join(rng.choices(pieces, k=rng.randrange(6))) for _ in range(2))
        assert (relation(one, other) is Relation.SAME) == (relation(other, one) is Relation.SAME)
        found = list(respellings(one))
        assert len(found) <= 40 and one not in found
        assert all(relation(each, one) is Relation.SAME for each in found)
        number = rng.randrange(10**6)
        assert relation(f"{number:,}", number + rng.choice([-1, 1, 10])) is Relation.DIFFERENT


def test_no_input_raises_or_takes_long():
    long = [unit * 100_000 for unit in ("9", "a", "(", " ", "\u0301", "\ud800", "a.", "1-")]
    odd = ["1e999999999", "1e" + "9" * 50, "0001-01-01T00:00+14:00", "0000-00-00", "a." * 99]
    values = [*long, *odd, 10**5000, Decimal("1e999999999999"), Decimal("sNaN"), float("inf"), None]
    for value in values:
        began = time.process_time()
        for other in (value, "5", 5, "x" * 300):
            relation(value, other), relation(other, value), abbreviates(value, other)
        list(respellings(value)), isinstance(value, str) and is_code(value)
        assert time.process_time() - began < 5


def test_the_registries_load_on_first_use():
    code = (
        "import sys, gadserve.meaning.spelling; assert not {'babel', 'pycountry'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
