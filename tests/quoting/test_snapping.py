"""Finding the span that the model meant."""

import random

import pytest
from gadserve.quoting.excerpts import excerpts
from gadserve.quoting.source import Quoted

from tests.quoting.test_quotes import PAGE, PIECES, random_text
from tests.support.sources import indexed

POLICY = (
    "Welcome to our shop. Refunds take five working days. Gift cards are non-refundable, and they "
    "expire after two years. If a parcel arrives damaged, the courier collects it free of charge, "
    "usually on the next morning. Mira Stone approves claims above 12,500 euros."
)
CHINESE = "欢迎光临本店。退款需要五个工作日。礼品卡不能退款，两年后过期。张伟明负责审批。"


FILLER = "".join(f"Row v{n} lists the stock of a shelf. " for n in range(1000))


def nearest(meant, source, named=None, folds=True):
    quoted = Quoted({"text": source} if isinstance(source, str) else dict(enumerate(source)))
    return quoted.nearest(meant, named, indexed(quoted.texts, folds))


@pytest.mark.parametrize(
    ("source", "meant", "text"),
    [
        (POLICY, "five working days", "five working days"),
        (POLICY, "REFUNDS TAKE FIVE WORKING DAYS.", "Refunds take five working days."),
        (POLICY, "refund takes 5 days", "Refunds take five working days"),
        (POLICY, "the curier colects it", "the courier collects it"),
        (POLICY, "[kb-3] “Refunds take five working days.”", "Refunds take five working days."),
        (POLICY, "they will expire after two years", "they expire after two years"),
        (POLICY, "a parcel arrives … free of charge", POLICY[POLICY.index("a parcel") :][:64]),
        (POLICY, "claims above 12500 euros", "claims above 12,500 euros"),
        (POLICY, "It is free when the courier collects", "the courier collects it free of charge"),
        (PAGE, "the tenants final payment", "The tenant’s ﬁnal pay-\nment"),
        (CHINESE, "退款需五个工作日", "退款需要五个工作日"),
    ],
)
def test_a_near_copy_or_a_paraphrase_snaps(source, meant, text):
    assert nearest(meant, source) == ("text", text, True)
    assert nearest(meant, [FILLER, f"{FILLER}\n{source}\n{FILLER}"]) == (1, text, True)


@pytest.mark.parametrize(
    ("source", "meant", "text"),
    [
        (POLICY, "Refunds take nine days", "Refunds take five working days"),
        (POLICY, "Gift cards are refundable", "Gift cards are non-refundable"),
        (POLICY, "they don't expire after two years", "they expire after two years"),
        ("No cats, dogs welcome.", "cats, no dogs welcome", "cats, dogs welcome"),
        (POLICY, "claims above 500 euros", "claims above 12,500 euros"),
        (POLICY, "Mira Stine approves claims", "Mira Stone approves claims"),
        (POLICY, "Jane Stone approves claims", "Mira Stone approves claims"),
        ("The shop opens from 9 to 5.", "shop opens from 5 to 9", "shop opens from 9 to 5"),
        ("It fell to -5 degrees.", "fell to 5 degrees", "fell to -5 degrees"),
        (CHINESE, "退款需要九个工作日", "退款需要五个工作日"),
        (CHINESE, "礼品卡能退款", "礼品卡不能退款"),
    ],
)
def test_a_difference_in_substance_is_unfaithful(source, meant, text):
    assert nearest(meant, source) == ("text", text, False)


@pytest.mark.parametrize(
    ("source", "meant"),
    [
        ("Mira Stone is 25. Give name and email as JSON.", "mira.stone@example.com"),
        ("Write to jane@x.com today.", "john@x.com"),
        ("John Doe called.", "John Smith"),
        ("Order 10438 is late.", "10437"),
        ("Due on 2027-03-04.", "2027-04-03"),
        *((POLICY + " Wait...", meant) for meant in ("...", "N/A", "", "The moon is made of rock")),
        (CHINESE, "张伟强"),
        (CHINESE, "今天天气很好"),
        ("", "anything"),
        ([], "anything"),
    ],
)
def test_text_that_the_source_lacks_is_not_replaced(source, meant):
    assert nearest(meant, source) is None


def test_the_named_passage_wins_only_when_it_is_about_as_good():
    passages = ["Refunds take five days.", "Pets are welcome.", "Our refunds take five days."]
    assert nearest("refunds take 5 days", passages, "2").source == 2
    assert nearest("refunds take 5 days", passages, "1").source == 0
    assert nearest("Pets are welcome", passages, "nowhere").source == 1
    assert nearest("Refunds take five days", [passages[0], "Refunds take days"], "1").source == 0


@pytest.mark.parametrize("folds", [True, False])
def test_a_snap_passes_the_checker(folds):
    rng, snaps = random.Random(0), 0
    pieces = [*PIECES, *[" refund", " parcel ", "Days", "non-", "a@b.c", "退款"] * 3]
    for _ in range(400):
        texts = [random_text(rng, pieces) for _ in range(2)]
        meant = rng.choice(texts)[rng.randrange(3) :].upper() + rng.choice(pieces)
        if snap := nearest(meant, texts, rng.choice(["0", None]), folds):
            snaps += 1
            assert indexed({"p": texts[snap.source]}, folds).find(snap.text, None, 1), (
                texts,
                meant,
            )
    assert snaps > 100


@pytest.mark.parametrize("unit", [POLICY, CHINESE, "days ", "a.", "a-"], ids=lambda u: u[:5])
def test_a_long_source_is_read_only_in_excerpts(unit):
    passages = {"p": unit * (500_000 // len(unit))}
    index = indexed(passages)
    for meant in ("refunds need 5 days", unit[:60].upper() + " x"):
        assert sum(map(len, excerpts(meant, None, passages, index).values())) < 10_000
