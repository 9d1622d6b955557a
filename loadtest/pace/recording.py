"""What a real model did with one prompt, as a model that can be drawn from again.

It holds every text that the real search went through, with the likeliest tokens after each. A
draw has the true kept mass, but only a token that was really written there can come out. Where a
replay still leaves the recording, it goes on as the recording does after the same last tokens.
"""

from __future__ import annotations

import gzip
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).with_name("recorded")
_UNLIKELY = -20.0
_CONTEXT = 3  # Tokens.


@dataclass(eq=False)
class Node:
    """One text. Token ids are the keys."""

    likeliest: dict[int, float] = field(default_factory=dict)  # Log probabilities.
    children: dict[int, Node] = field(default_factory=dict)

    def add(self, tokens: Sequence[int]) -> Node:
        node = self
        for token in tokens:
            node = node.children.setdefault(token, Node())
        return node

    def weights(self, temperature: float) -> dict[int, float]:
        """Return probabilities that add up to 1. A child that is not listed is a little rarer."""
        least = min(self.likeliest.values(), default=0.0) - 1
        logs = dict.fromkeys(self.children, least) | self.likeliest
        top = max(logs.values(), default=0.0)
        weights = {token: math.exp((x - top) / temperature) for token, x in logs.items()}
        total = sum(weights.values())
        return {token: weight / total for token, weight in weights.items()}


@dataclass
class Recording:
    stock: list[int] = field(default_factory=list)  # Stock vLLM's answer.
    root: Node = field(default_factory=Node)

    def alike(self, tokens: Sequence[int]) -> Iterator[Node]:
        """Yield the texts that end as this one does, the closest first."""
        for size in range(_CONTEXT, 0, -1):
            yield from self._by_ending.get(tuple(tokens[-size:]), ())

    @cached_property
    def _by_ending(self) -> dict[tuple[int, ...], list[Node]]:
        found: dict[tuple[int, ...], list[Node]] = {}
        for text, node in self._walk():
            for size in range(1, min(len(text), _CONTEXT) + 1) if node.children else ():
                found.setdefault(text[-size:], []).insert(0, node)  # Later ones end sooner.
        return found

    def _walk(self) -> Iterator[tuple[tuple[int, ...], Node]]:
        todo: list[tuple[tuple[int, ...], Node]] = [((), self.root)]
        while todo:
            text, node = todo.pop()
            yield text, node
            todo += [((*text, token), child) for token, child in node.children.items()]

    def dumped(self) -> list[Any]:
        nodes = [
            [len(text), *text[-1:], *([t, round(x, 1)] for t, x in node.likeliest.items())]
            for text, node in self._walk()
        ]
        return [self.stock, nodes]

    @classmethod
    def loaded(cls, stock: list[int], nodes: list[Any]) -> Recording:
        path = [Node(dict(nodes[0][1:]))]
        for depth, token, *likeliest in nodes[1:]:
            path[depth:] = [Node(dict(likeliest))]
            path[depth - 1].children[token] = path[depth]
        return cls(stock, path[0])


class Odds:
    """The next token after one text, under one mask."""

    def __init__(self, weights: dict[int, float], written: list[int], kept: float) -> None:
        self.favourite = max(weights, key=weights.__getitem__)
        self.best, self.kept = math.log(weights[self.favourite]), math.log(kept)
        shift = self.kept - math.log(sum(weights[token] for token in written))
        self.logs = {token: math.log(weights[token]) + shift for token in written}
        self.best = max(self.best, *self.logs.values())

    @classmethod
    def after(cls, node: Node, temperature: float, allows: Callable[[int], bool]) -> Odds | None:
        if not (written := list(filter(allows, node.children))):
            return None
        weights = node.weights(temperature)
        return cls(weights, written, sum(w for token, w in weights.items() if allows(token)))

    @classmethod
    def reluctant(cls, token: int) -> Odds:
        return cls({token: math.exp(_UNLIKELY), 0: 1.0} if token else {0: 1.0}, [token], 1e-9)


def load(name: str) -> dict[str, Recording]:
    stored = json.loads(gzip.decompress((FOLDER / f"{name}.json.gz").read_bytes()))
    return {case: Recording.loaded(*parts) for case, parts in stored.items()}


def save(name: str, recordings: dict[str, Recording]) -> None:
    stored = {case: recording.dumped() for case, recording in recordings.items()}
    text = json.dumps(stored, separators=(",", ":"))
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{name}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
