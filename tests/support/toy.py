"""A vocabulary and models small enough to enumerate."""

import json
import math
import zlib
from collections import Counter, defaultdict
from functools import cache

import numpy as np
import xgrammar as xgr
from gadserve.constraint.spec import Spec
from gadserve.constraint.vocabulary import Vocabulary
from scipy.stats import chisquare

ALPHA = 1e-4  # How often a correct sampler fails on a fresh seed.
WORDS = [b"ab", b"ba", b"11", b'",', b'":', b'"}', b'{"', b' "', b"true", b"false", b"null", b'":"']
TOKENS = [bytes([byte]) for byte in range(256)] + WORDS + [b"<|mark|>", b"<end>"]
END = len(TOKENS) - 1
VOCABULARY = Vocabulary(xgr.TokenizerInfo(TOKENS, stop_token_ids=[END]), [END - 1])


def schema_spec(schema, **options):
    return Spec("json", json.dumps(schema), **options)


def choice_spec(options):
    return Spec("choice", json.dumps(options))


def random_model(seed, liked, spread=1.0):
    """Mostly writes the `liked` tokens or ends, with odds that depend on all it has written."""
    favoured = [TOKENS.index(token) for token in liked] + [END]

    @cache
    def logits(prefix):
        rng = np.random.default_rng([seed, zlib.crc32(repr(prefix).encode())])
        row = np.full(len(TOKENS), -12, np.float32)
        row[favoured] = rng.normal(0, spread, len(favoured))
        return row

    return logits


def scripted(texts):
    """Writes each text, byte by byte, with the given odds. Off them, it would rather close."""
    texts = {text.encode(): odds for text, odds in texts.items()}

    @cache
    def logits(prefix):
        written, row = VOCABULARY.text(prefix), np.full(len(TOKENS), 1e-9)
        row[list(b'"]}')] = 1e-6
        for text, odds in texts.items():
            if text.startswith(written):
                row[text[len(written)] if text != written else END] += odds
        return np.log(row / row.sum()).astype(np.float32)

    return logits


def paths(model, strings, temperature=1.0, greedy=False):
    """Yield each tokenisation's text with its log probability, or with minus its regret."""
    strings = [string.encode() for string in strings]
    todo = [((), b"", 0.0)]
    while todo:
        prefix, text, score = todo.pop()
        row = model(prefix).astype(np.float64) / temperature
        row -= row.max() if greedy else np.logaddexp.reduce(row)
        if text in strings:
            yield text.decode(), score + row[END]
        for token, data in enumerate(TOKENS[: END - 1]):
            if any(string.startswith(text + data) for string in strings):
                todo.append(((*prefix, token), text + data, score + row[token]))


def posterior(model, strings, temperature=1.0):
    masses = defaultdict(float)
    for text, score in paths(model, strings, temperature):
        masses[text] += math.exp(score)
    return {text: mass / sum(masses.values()) for text, mass in masses.items()}


def p_value(texts, truth):
    """Chi-square, with the rarest outcomes pooled until five of them are expected."""
    seen, cells = Counter(texts), [[0, 0.0]]
    assert seen.keys() <= truth.keys()
    for text in sorted(truth, key=truth.get):
        if cells[-1][1] >= 5:
            cells.append([0, 0.0])
        cells[-1][0] += seen[text]
        cells[-1][1] += truth[text] * len(texts)
    return chisquare(*zip(*cells, strict=True)).pvalue


def distance(texts, truth):
    seen = Counter(texts)
    return sum(abs(seen[text] / len(texts) - truth.get(text, 0)) for text in {*seen, *truth}) / 2


def content(choice):
    return choice.candidate.answer.decode()


def closed(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
