"""The posterior over a finite language, by plain transformers and over all tokenisations."""

import asyncio
import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

Prefix = tuple[int, ...]
_BATCH = 48
_PATIENCE = 40  # Turns of the event loop.


class Reference:
    def __init__(self, name: str) -> None:
        self.tokenizer: Any = AutoTokenizer.from_pretrained(name)
        self.model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        self.end: int = self.tokenizer.eos_token_id
        ids = sorted(set(range(len(self.tokenizer))) - set(self.tokenizer.all_special_ids))
        self.texts = dict(zip(ids, self.tokenizer.decode([[i] for i in ids]), strict=True))
        self.ids = {text: token for token, text in self.texts.items()}


class Language:
    """A set of ASCII strings. It shares no code with the server's grammars."""

    def __init__(self, reference: Reference, strings: Iterable[str]) -> None:
        self.reference, self.strings = reference, frozenset(strings)
        self.allowed = cache(self._allowed)

    def text(self, prefix: Prefix) -> str:
        return "".join(self.reference.texts.get(token, "") for token in prefix)

    def _allowed(self, text: str) -> list[int]:
        tails = {string[len(text) :] for string in self.strings if string.startswith(text)}
        pieces = {tail[:size] for tail in tails for size in range(1, len(tail) + 1)}
        ids = self.reference.ids
        return sorted(ids[p] for p in pieces if p in ids) + [self.reference.end] * ("" in tails)


class TokenTree:
    """The model's log-probabilities of the allowed tokens after one prompt, at temperature 1."""

    def __init__(self, language: Language, prompt: str) -> None:
        self.language, self.end, self._prompt = language, language.reference.end, prompt
        self.nodes: dict[Prefix, dict[int, float]] = {}
        self._cache: Any = None
        self._slots: dict[Prefix, int] = {}  # Where the cache holds each prefix's last token.
        self._wanted: set[Prefix] = set()

    async def after(self, prefix: Prefix) -> dict[int, float]:
        """Wait until other tasks have asked too: a pass over many prefixes costs little more."""
        while prefix not in self.nodes:
            self._wanted.add(prefix)
            for _ in range(_PATIENCE):
                await asyncio.sleep(0)
            if prefix not in self.nodes:
                batch = [self._wanted.pop() for _ in range(min(_BATCH, len(self._wanted)))]
                self._score(batch)
        return self.nodes[prefix]

    def posterior(self, tolerance: float = 0.002) -> dict[str, float]:
        """Expand the likeliest prefixes until each of the others holds less than this share."""
        found: dict[str, float] = defaultdict(float)
        frontier: list[tuple[float, Prefix]] = [(-1.0, ())]
        while frontier and -frontier[0][0] > (least := tolerance * sum(found.values())):
            batch = [heapq.heappop(frontier) for _ in range(min(_BATCH, len(frontier)))]
            batch = [entry for entry in batch if -entry[0] > least]
            self._score([prefix for _, prefix in batch if prefix not in self.nodes])
            for negated, prefix in batch:
                for token, logp in self.nodes[prefix].items():
                    if token == self.end:
                        found[self.language.text(prefix)] -= negated * math.exp(logp)
                    else:
                        heapq.heappush(frontier, (negated * math.exp(logp), (*prefix, token)))
        self.mass = sum(found.values())
        return {text: mass / self.mass for text, mass in found.items()}

    @torch.inference_mode()
    def _score(self, prefixes: Sequence[Prefix]) -> None:
        """One forward pass over the tree of the prefixes: each token sees its own ancestors."""
        if not prefixes:
            return
        reference = self.language.reference
        if self._cache is None:
            chat = [{"role": "user", "content": self._prompt}]
            ids = reference.tokenizer.apply_chat_template(chat, add_generation_prompt=True)
            *lead, self._last = ids["input_ids"]
            self._cache = reference.model.model(torch.tensor([lead])).past_key_values
        start = self._cache.get_seq_length() - len(self._slots)
        lineages = {prefix[:size] for prefix in prefixes for size in range(len(prefix) + 1)}
        nodes = sorted(lineages - self._slots.keys())
        self._slots |= {node: start + len(self._slots) + i for i, node in enumerate(nodes)}
        mask = torch.zeros(len(nodes), start + len(self._slots), dtype=torch.bool)
        mask[:, :start] = True
        for i, node in enumerate(nodes):
            mask[i, [self._slots[node[:size]] for size in range(len(node) + 1)]] = True
        logits = reference.model(
            torch.tensor([[node[-1] if node else self._last for node in nodes]]),
            attention_mask=mask[None, None],
            position_ids=torch.tensor([[start + len(node) for node in nodes]]),
            past_key_values=self._cache,
        ).logits[0]
        for prefix, logp in zip(nodes, logits.log_softmax(-1), strict=True):
            allowed = self.language.allowed(self.language.text(prefix))
            self.nodes[prefix] = dict(zip(allowed, logp[allowed].tolist(), strict=True))


def excess_distance(texts: list[str], truth: dict[str, float]) -> float:
    """Return the total variation, less what as many true draws would show."""
    seen, count, shares = Counter(texts), len(texts), np.array(list(truth.values()))
    distance = sum(abs(seen[text] / count - truth.get(text, 0)) for text in {*seen, *truth}) / 2
    fair = np.random.default_rng(0).multinomial(count, shares / shares.sum(), 500) / count
    return float(distance - np.abs(fair - shares).sum(1).mean() / 2)
