"""Which texts stand in a source, for the mask and for the checker."""

import json
import random
import re
from itertools import combinations

import pytest
from gadserve.constraint.spans import SpanReader
from gadserve.index import building
from gadserve.index.format import Source, as_json
from gadserve.index.matching import SpanMatcher
from gadserve.text.boundaries import within_words
from gadserve.text.characters import BLANK, among, code_points
from gadserve.text.folding import BREAK, Folded, fold

from tests.checks.test_checks import ask, dumps, review
from tests.support.sources import indexed, reader
from tests.support.toy import TOKENS, VOCABULARY, closed, content

PAGE = "Section 4. The tenant’s ﬁnal pay-\nment is due on the ﬁrst of June. Pets are not allowed."
QUOTE = {"type": "string", "x-check": {"quote": {"of": "text"}}}
PIECES = [
    *("a", "b", "n", "t", "o", "l", "s", "1", "500", " ", " ", "  ", "\n", "\r\n", "\t", "-", "-"),
    *("-\n", ".", ",", "'", '"', "\\", "$", "\0", "\x1c", "_", "(", "ﬁ", "’", "“", "…", "\u00ad"),
    *("\u200b", "\u00a0", "é", "e\u0301", "\u0323", "²", "五", "🇨", "🚀", "\u200d", "\u2011"),
]


def verdicts(source, quote, match="whitespace"):
    """Return whether the mask takes the quote, and the text at the span that the checker finds."""
    index = indexed({"text": source}, folds=match != "exact")
    masked = SpanReader(index.matcher, None).allows(as_json(quote), None, True, None)
    return masked, next((source[start:end] for _, start, end in index.find(quote, None, 1)), None)


@pytest.mark.parametrize("match", ["whitespace", "exact"])
@pytest.mark.parametrize(
    ("source", "cut", "whole"),
    [
        ("It is non-refundable.", ["refundable", "non", "non-", "-refundable"], "non-refundable"),
        ("Pay 12,500 euros", ["500 euros", "Pay 12", "12,", ",500"], "12,500 euros"),
        ("Pay 12\u202f500 euros", ["500 euros", "12"], "euros"),
        ("Refunds", ["efund", "Refund"], "Refunds"),
        ("You can’t go", ["can", "You can", "t go"], "can’t"),
        ("the tenant's dog", ["s dog", "tenant'"], "tenant"),
        ("l'homme O'Brien", ["Brien", "O", "l"], "homme"),
        ("It is -5 or .75 or -$9", ["5", "75", "$9", "9"], "-5"),
        ("at 12:30 on 2027-03-04", ["30", "2027", "03-04"], "12:30"),
        ("6½ or 10²", ["6", "10"], "6½"),
        ("pay-\nment, re\u00adsign", ["pay", "pay-", "ment", "sign"], "pay-\nment"),
        ("cafe\u0301 🇨🇭🇩🇪 👩\u200d🚀", ["cafe", "🇭🇩", "👩"], "🇩🇪"),
        ("1914–1918 -- a war - 5 years", ["191"], "1918"),
        ("退款需要15天", ["5天"], "需要15"),
    ],
)
def test_a_quote_keeps_words_and_numbers_whole(source, cut, whole, match):
    assert [verdicts(source, quote, match) for quote in cut] == [(False, None)] * len(cut)
    assert verdicts(source, whole, match) == (True, whole)


@pytest.mark.parametrize(
    ("printed", "quote"),
    [
        ("tenant’s ﬁnal pay-\nment", "tenant's final payment"),
        ("tenant’s ﬁnal pay-\nment", "tenant’s final pay-\nment"),
        ("well-\nknown pay- \r\n  ment", "well-known payment"),
        ("pre-\nand post-war", "pre- and post-war"),
        ("COVID-\n19", "COVID-19"),
        ("“oﬃce”", '"office"'),
        ('"it\'s"', "“it’s”"),
        ("cafe\u0301 \u1112\u1161\u11ab", "café 한"),
        ("re\u00adfund\u00a0now", "refund now"),
        ("a \u00ad b", "a b"),
    ],
)
def test_typography_is_no_difference_unless_the_match_is_exact(printed, quote):
    source = f"ﬁrst  e\u0301 {printed} ﬂy"
    assert verdicts(source, quote) == (True, printed)
    assert verdicts(source, quote, "exact") == (False, None)


def test_the_checker_takes_typography_that_the_source_lacks():
    assert verdicts("a final café payment", "ﬁnal cafe\u0301 pay-\nment")[1] == "final café payment"


@pytest.mark.parametrize(
    ("source", "quote"),
    [("x²", "x2"), ("10-\n20", "1020"), ("re-sign", "resign"), ("resign", "re-sign"), ("é", "e")],
)
def test_folding_changes_no_value(source, quote):
    assert verdicts(source, quote) == (False, None)


async def test_a_sentence_of_a_pdf_is_quoted_whole(engine):
    wanted = dumps({"q": "The tenant's final payment is due on the first of June."})
    choice = await ask(engine, {wanted: 1}, closed(q=QUOTE), {"context": {"text": PAGE}})
    (span,) = choice.report["verification"]["spans"]
    assert (content(choice), choice.attempts) == (wanted, 1)
    assert (span["start"], span["end"]) == (PAGE.index("The"), PAGE.index(" Pets"))


async def test_repeated_mentions_get_their_own_spans(engine):
    context = {"text": "The bus left Bern, stopped in Basel and came back to Bern."}
    schema, cities = {"type": "array", "items": QUOTE}, ["Bern", "Basel", "Bern", "Bern"]
    outcome = await review(engine, schema, cities, context)
    assert [span["start"] for span in outcome.spans] == [13, 30, 53, 13]


@pytest.mark.parametrize(("most", "kept"), [(11, "Refunds"), (12, "Refunds take"), (16, None)])
async def test_a_quote_at_its_length_limit_ends_with_a_whole_word(engine, most, kept):
    text = "Refunds take 12,500 days"
    schema, fields = closed(q=QUOTE | {"maxLength": most}), {"context": {"text": text}}
    choice = await ask(engine, {dumps({"q": text}): 1}, schema, fields, temperature=0)
    assert (json.loads(content(choice))["q"], choice.attempts) == (kept or "Refunds take", 1)


def random_text(rng, pieces=PIECES):
    return "".join(rng.choices(pieces, k=rng.randrange(14)))


def written_under_the_mask(rng, spans, name):
    """Yield each string that may close, along one random way through the mask."""
    written = b""
    while tokens := sorted(spans.following(written, name, VOCABULARY, None).tokens):
        written += TOKENS[rng.choice(tokens)]
        if spans.allows(written, name, True, None):
            yield json.loads(b'"' + written + b'"')
    assert not written or spans.allows(written, name, True, None), "a dead end"


def without_typography(text):
    return re.sub(f"[- {BREAK}]", "", fold(text))


@pytest.mark.parametrize("folds", [True, False])
def test_whatever_the_mask_lets_through_stands_in_the_passage(folds):
    rng, plain = random.Random(0), without_typography if folds else str
    for _ in range(1000):
        texts = {name: random_text(rng) for name in "ab"}
        index, name = indexed(texts, folds), rng.choice("ab")
        for quote in written_under_the_mask(rng, SpanReader(index.matcher, None), name):
            ((number, start, end),) = index.find(quote, name, 1)
            assert (number, plain(quote)) == ("ab".index(name), plain(texts[name][start:end]))


def whole_word_spans(text):
    cuts = [offset for offset, within in enumerate(within_words(text)) if not within]
    visible = ~among(BLANK, code_points(text))
    return [(a, b) for a, b in combinations(cuts, 2) if visible[a] and visible[b - 1]]


def test_an_exact_quote_is_found_at_each_of_its_places_and_no_other():
    rng = random.Random(0)
    for text in (random_text(rng) for _ in range(300)):
        index, spans = indexed({"p": text}, folds=False), whole_word_spans(text)
        for quote in {text[a:b] for a, b in combinations(range(len(text) + 1), 2)}:
            places = [(0, a, b) for a, b in spans if text[a:b] == quote]
            assert index.find(quote, None, 99) == places
            assert index.find(quote, None, 1) == places[:1]


def test_the_mask_takes_every_span_as_the_source_writes_it():
    rng, pieces = random.Random(0), [each for each in PIECES if each not in "\u0323\u200d"]
    for text in (random_text(rng, pieces) for _ in range(500)):
        spans = reader({"p": text})
        for start, end in whole_word_spans(text):
            assert spans.allows(as_json(text[start:end]), None, True, None), (text, start, end)


def test_a_text_is_indexed_alike_in_any_chunks(monkeypatch):
    rng = random.Random(0)
    sources = [
        Source([random_text(rng) + random_text(rng) for _ in "abc"], names, folds=bool(names))
        for names in [["a", "b", "c"], None] * 300
    ]
    whole = [building.build(source) for source in sources]
    monkeypatch.setattr(building, "_CHUNK", 1)
    assert [building.build(source) for source in sources] == whole


def test_a_set_allows_its_items_alone():
    items = ["", "a", "a b", 'q"', "é ", "a\0b"]
    spans = SpanReader(SpanMatcher(building.build(Source(items, None, False))[0]), None)
    texts = [*items, "b", "a ", "q", "é", "a\0"]
    assert [text for text in texts if spans.allows(as_json(text), None, True, None)] == items


def test_ascii_is_folded_as_any_other_text():
    rng, pieces = random.Random(0), [piece for piece in PIECES if piece.isascii()]
    for text in (random_text(rng, pieces) for _ in range(2000)):
        assert Folded(text).sites == Folded(text + "\0五").sites


@pytest.mark.parametrize(
    "unit", [PAGE, "a\n", "\u0301", " ", "-", "\u00ad", "1,"], ids=lambda u: u[:5]
)
def test_a_long_source_takes_linear_room(unit):
    text = unit * (200_000 // len(unit))
    index = indexed({"p": text + " Pets"})
    assert index.find("Pets", None, 1)[-1:] and not index.find("no such words", None, 1)
    assert index.memory() < 8 * len(text.encode())


def test_a_repetitive_source_is_followed_by_a_few_matches():
    spans = reader({"p": "0, " * 100_000})
    assert len(spans.find(b"0, " * 200, None).matches) <= 2
    assert not spans.allows(b"0, " * 200 + b"1", None, False, None)
