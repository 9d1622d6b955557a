"""A mask holds just the tokens that the grammar and the rules on strings let through."""

import random

import pytest
import xgrammar as xgr
from gadserve.constraint import trie_walker
from gadserve.constraint.build import Builder
from gadserve.constraint.masks import Masker, Matcher
from gadserve.constraint.reader import StringRules
from gadserve.constraint.vocabulary import Vocabulary

from tests.support.sources import quoting_rules
from tests.support.toy import closed, schema_spec

PIECES = [*'{}[]":,.- \n\t\\019abu', '"', '"', "  ", "é", "true"]
SCHEMA = closed(
    a={"type": "string", "minLength": 2, "maxLength": 6},
    b={"type": "array", "items": {"type": "integer", "maximum": 1909}, "maxItems": 2},
    u={"type": "string", "pattern": "^[ab ]{1,9}$"},
    ab={"type": "string", "x-check": {}},
    bb={"anyOf": [{"type": "number"}, {"type": "string"}]},
)


@pytest.fixture(scope="module")
def vocabulary():
    rng = random.Random(0)
    words = {"".join(rng.choices(PIECES, k=rng.randint(2, 4))).encode() for _ in range(1500)}
    words |= {b"\n" + b" " * size for size in range(45)} | {b"%d" % n for n in range(200, 400)}
    words |= {b'."', b'.",', b' "a', b' "ab', b'"a."', b"\\u00e9", b'\\u00"', b'\xc3"'}
    tokens = [b"a", *(bytes([byte]) for byte in range(256)), *sorted(words), b"<end>"]
    return Vocabulary(xgr.TokenizerInfo(tokens, stop_token_ids=[len(tokens) - 1]))


@pytest.mark.parametrize("nodes", [1, 1000], ids=["by level", "by node"])
@pytest.mark.parametrize("quotes", [False, True])
def test_along_random_texts(vocabulary, monkeypatch, nodes, quotes):
    monkeypatch.setattr(trie_walker, "_FEW_NODES", nodes)
    masker, rng = (
        Masker(Builder(vocabulary).build(schema_spec(SCHEMA)).program, vocabulary),
        random.Random(1),
    )
    twin, ended = 0, 0  # An index knows one token for the same bytes.
    for _ in range(3):
        rules = StringRules(masker.slots)
        if quotes:
            rules = quoting_rules(masker.slots, "0#/properties/ab", 'a. ab "b" 19, bé a.')
        cursor, matcher, tokens = masker.start(), Matcher(masker), []
        while cursor.state.distance and len(tokens) < 120:
            mask = masker.ruled(masker.mask(cursor.state, matcher, tokens, []), cursor, rules)
            texts = enumerate(vocabulary.tokens[:-1])
            expected = {
                t for t, data in texts if cursor.advance(data) and rules.allows(cursor, data)
            }
            differing = expected.symmetric_difference(mask.tokens(vocabulary))
            assert differing <= ({twin} if quotes else set()), (
                cursor.text,
                [(vocabulary.tokens[t], t in expected) for t in differing],
            )
            after = {
                t: cursor.advance(vocabulary.tokens[t]) for t in rng.choices(sorted(expected), k=6)
            }
            tokens.append(min(after, key=lambda t: after[t].state.distance))
            cursor = after[tokens[-1]]
        ended += not cursor.state.distance
    assert ended
