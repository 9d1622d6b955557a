"""Shortcuts change no mask."""

import random
import re
import string
from unittest.mock import patch

import pytest
import xgrammar as xgr
from gadserve.languages import notation
from gadserve.languages.shortcuts import with_shortcuts
from gadserve.languages.sql.grammar import Names, sql_grammar

from tests.languages.test_sql import VALID, VALID_IN

MARKS = [*string.punctuation, "\t", " "]
TOKENS = [bytes([byte]) for byte in range(256)]
TOKENS += [f"{mark}{word}".encode() for mark in MARKS for word in ("zq", "from", "_9", "age")]
TOKENS += [f" {mark}zq".encode() for mark in MARKS]
NAMES = Names(["main"], ["singer", "song"], ["id", "name", "age", "title", "singer_id"])
PYTHON = [
    "@a.b\nasync def f(x, *y, z=1, **k) -> int:\n\tfor i, j in g(x)[1:-n]: yield {a: b, **c}\n",
    "from a.b import (c, d)\nglobal e, f\nx += lambda p, q=1: [-r for r in s if ~t] ; del u, v\n",
    "with a as b, c: print(f'{x}', k=v, *w)\nclass A[T, U](B): assert x<y, z\n",
]
GRAMMARS = {
    "sqlite": (lambda: sql_grammar("sqlite", NAMES), VALID + VALID_IN["sqlite"]),
    "postgresql": (lambda: sql_grammar("postgresql", NAMES), VALID + VALID_IN["postgresql"]),
    "python": (lambda: notation.write(notation.read("python", any_case=False)), PYTHON),
}


def masks_along(compiled, text):
    matcher, mask = xgr.GrammarMatcher(compiled), xgr.allocate_token_bitmask(1, len(TOKENS) + 1)
    for piece in re.findall(r"\w+|\W", text):
        if matcher.accept_string(piece):
            matcher.fill_next_token_bitmask(mask)
            yield mask.tolist()


def compiled(ebnf):
    vocabulary = xgr.TokenizerInfo([*TOKENS, b"<end>"], stop_token_ids=[len(TOKENS)])
    return xgr.GrammarCompiler(vocabulary, max_threads=1).compile_grammar(ebnf)


@pytest.mark.parametrize("name", GRAMMARS)
def test_each_mask_is_as_without_them(name):
    write, texts = GRAMMARS[name]
    with patch.object(notation, "with_shortcuts", lambda rules: rules):
        plain = compiled(write())
    assert write().count("shortcut-") > 20
    quick, rng = compiled(write()), random.Random(0)
    marked = [
        re.sub(" ", lambda _: rng.choice([" "] * 40 + ["\n", "\n  "] * 20 + MARKS), text)
        for text in texts
    ]
    indented = [text.replace(" ", " " * size, 2) for text in texts[:2] for size in (4, 24, 40)]
    for text in texts + marked + indented:
        assert list(masks_along(quick, text)) == list(masks_along(plain, text)), text


@pytest.mark.parametrize(
    ("body", "has_one"),
    [
        ('"(" bare-name', True),
        ('("," | "x") "y"? (digit | bare-name)', True),
        ('"(" digit bare-name', False),
        ('"(" | bare-name', False),
        ('"(" (digit bare-name)', False),
    ],
)
def test_a_mark_gets_one_only_before_any_word(body, has_one):
    rules = with_shortcuts({"root": body, "digit": "[0-9]", "bare-name": "[a-z]+"})
    assert ("shortcut" in rules["root"]) == has_one
