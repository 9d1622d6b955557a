"""A real model's probabilities over a finite language, stored so that many draws cost no model.

A recording holds every prefix that the enumeration of the posterior expanded. After any other
prefix, the replayed model all but leaves the language.
"""

import hashlib
import json
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import xgrammar as xgr
from gadserve.constraint.vocabulary import Vocabulary
from numpy.typing import NDArray

from loadtest.fidelity.truth import Language, Reference, TokenTree
from loadtest.harness.offline import Logits

_TOLERANCE = 0.01
_UNRECORDED = -20.0  # The log probability of a token that no recording holds.
_END, _ELSEWHERE = "<end>", "<elsewhere>"
_reference = cache(Reference)


class Recordings:
    """One model on one language. Tokens are numbered anew: those of the language, and two more."""

    def __init__(self, model: str, strings: list[str], folder: Path) -> None:
        self._model, self._strings, self._folder = model, strings, folder
        folder.mkdir(parents=True, exist_ok=True)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        tokens = [text.encode() for text in self._ids]
        info = xgr.TokenizerInfo(tokens, stop_token_ids=[self._ids[_END]])
        return Vocabulary(info, [self._ids[_ELSEWHERE]])

    def replay(self, prompt: str) -> tuple[Logits, dict[str, float]]:
        """Return the model after this prompt, and its posterior."""
        path, ids = self._path(prompt), self._ids
        if not path.exists():
            path.write_text(json.dumps(self._record(prompt)))
        stored = json.loads(path.read_text())
        nodes = {tuple(ids[text] for text in prefix): after for prefix, after in stored["nodes"]}

        @cache
        def logits(prefix: tuple[int, ...]) -> NDArray[np.float32]:
            row = np.full(len(ids), _UNRECORDED - 20 * (prefix in nodes))
            for text, logp in nodes.get(prefix, {}).items():
                row[ids[text]] = logp
            row[ids[_ELSEWHERE]] = np.log(max(1 - np.exp(row).sum(), 1e-9))
            return row.astype(np.float32)

        return logits, stored["posterior"]

    @cached_property
    def _language(self) -> Language:
        return Language(_reference(self._model), self._strings)

    @cached_property
    def _ids(self) -> dict[str, int]:
        if not (path := self._path(None)).exists():
            pieces = {s[a:b] for s in self._strings for b in range(len(s) + 1) for a in range(b)}
            path.write_text(json.dumps(sorted(pieces & self._language.reference.ids.keys())))
        return {text: i for i, text in enumerate([*json.loads(path.read_text()), _ELSEWHERE, _END])}

    def _record(self, prompt: str) -> dict[str, object]:
        tree, texts = TokenTree(self._language, prompt), self._language.reference.texts
        posterior = tree.posterior(_TOLERANCE)
        nodes = [
            ([texts[t] for t in prefix], {texts.get(t, _END): logp for t, logp in after.items()})
            for prefix, after in tree.nodes.items()
        ]
        return {"posterior": posterior, "nodes": nodes}

    def _path(self, prompt: str | None) -> Path:
        key = json.dumps([self._model, self._strings, prompt]).encode()
        return self._folder / f"{hashlib.sha256(key).hexdigest()[:20]}.json"
