"""Masks by stand-ins ban nothing that a grammar allows, and what they let through bends no draw."""

import random
import re
import string
from collections import Counter

import numpy as np
import pytest
import xgrammar as xgr
from gadserve.constraint.build import Builder
from gadserve.constraint.masks import Masker, Matcher
from gadserve.constraint.spec import Spec
from gadserve.constraint.vocabulary import Vocabulary

from loadtest.languages import language
from tests.languages.test_shortcuts import GRAMMARS
from tests.support import toy
from tests.support.toy import ALPHA, content, p_value

WORDS = ["zebra", "zebu", "zed", "from", "FROMAGE", "Sel"]
WORDS += ["singers", "singer_idle", "tle", "_id", "año", "42"]
RUNS = ["')),", ");\n\n", '"""', "->>", " (((", "_(", "é,", "\n    "]
TOKENS = [bytes([byte]) for byte in range(256)] + [run.encode() for run in RUNS]
TOKENS += [f"{mark}{word}".encode() for mark in ["", " ", *string.punctuation] for word in WORDS]
TOKENS = [*dict.fromkeys(TOKENS), b"<|mark|>", b"<end>"]
END = len(TOKENS) - 1
VOCABULARY = Vocabulary(xgr.TokenizerInfo(TOKENS, stop_token_ids=[END]), [END - 1])


def masker(ebnf, ours):
    program = Builder(VOCABULARY).build(Spec("grammar", ebnf, tracked=False, ours=ours)).program
    return Masker(program, VOCABULARY)


@pytest.mark.parametrize("name", GRAMMARS)
def test_a_mask_holds_all_that_is_allowed_and_the_matcher_refuses_the_rest(name):
    write, texts = GRAMMARS[name]
    exact, quick = masker(write(), ours=False), masker(write(), ours=True)
    assert quick.stand_ins.size < 0.9 * VOCABULARY.size
    counts = Counter()
    for text in random.Random(0).sample(texts, 3):
        tokens, slow, matcher = [], Matcher(exact), Matcher(quick)
        for token in VOCABULARY.spell(text.encode()):
            allowed = {*exact.mask(None, slow, tokens, []).tokens(VOCABULARY)}
            passed = {*quick.mask(None, matcher, tokens, []).tokens(VOCABULARY)}
            assert allowed <= passed and END - 1 not in passed and END not in passed - allowed
            for loose in passed - allowed:
                assert not matcher.follows(tokens, [loose])
                assert not quick.mask(None, matcher, tokens, [loose]).size
            counts.update(allowed=len(allowed), loose=len(passed - allowed))
            tokens.append(token)
    assert 0 < counts["loose"] < 0.02 * counts["allowed"]


async def test_a_word_that_is_no_table_is_banned_whole():
    sql = await language("sqlite", "CREATE TABLE singer (id)")
    quick, tokens = masker(sql.ebnf, ours=True), [*b"SELECT id FROM"]
    mask = quick.mask(None, Matcher(quick), tokens, [])
    assert not any(mask.allows(TOKENS.index(word)) for word in (b" zebra", b" singers"))


STRINGS = ['a":b', 'a":"', 'b":a', 'b":b', 'ab":']
SPEC = " | ".join('"' + text.replace('"', r"\"") + '"' for text in STRINGS)
SPEC = Spec("grammar", f"root ::= {SPEC}", tracked=False, ours=True)
# The stand-in of `":"` is `":`, so the mask lets it through after `b`, where it is refused.
MODEL = toy.random_model(2, [b"a", b"b", b"ab", b'":', b'":"'])


async def test_tokens_that_are_refused_once_drawn_keep_the_posterior(engine):
    async def texts(fields):
        return [content((await engine.answer(MODEL, SPEC, fields))[0]) for _ in range(800)]

    truth = toy.posterior(MODEL, STRINGS)
    masked = await texts({"alignment": {"mode": "mask"}})
    assert p_value(masked, truth) < ALPHA < p_value(await texts({}), truth)


async def test_a_name_that_is_refused_once_drawn_is_listed_as_a_repair(engine):
    fields = {"language": {"name": "sqlite", "ddl": "CREATE TABLE fa (a)"}}
    ebnf = (await language("sqlite", fields["language"]["ddl"])).ebnf
    by_byte = toy.scripted({"SELECT a FROM fa": 1, "SELECT a FROM false": 1e-3})

    def model(prefix):
        """`fal` passes the mask, since `LIMIT` may follow a table."""
        row = np.array(by_byte(prefix))
        if re.search(b"FROM $", toy.VOCABULARY.text(prefix)):
            row[toy.TOKENS.index(b"false")] = 1
        return row

    spec = Spec("grammar", ebnf, tracked=False, ours=True)
    (choice,) = await engine.answer(model, spec, fields, temperature=0)
    assert content(choice) == "SELECT a FROM fa"
    assert [each["was"] for each in choice.report["verification"]["repairs"]] == [
        "SELECT a FROM false"
    ]
