"""XGrammar takes milliseconds for a mask of SQL. Made again, one only counts its first time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray
from xgrammar import CompiledGrammar, GrammarMatcher

from loadtest.pace.clock import cpu_time

_real = dict(vars(GrammarMatcher))
_made: dict[tuple[int, ...], tuple[NDArray[np.int32], float]] = {}


class _Matcher:
    """The methods that stand in for XGrammar's."""

    def __init__(self, grammar: CompiledGrammar, **options: Any) -> None:
        _real["__init__"](self, grammar, **options)
        self.history = [grammar.memory_size_bytes]  # That tells a load's grammars apart.

    def accept_token(self, token: int) -> bool:
        return _noted(self, _real["accept_token"](self, token), token)

    def accept_string(self, text: bytes) -> bool:
        return _noted(self, _real["accept_string"](self, text), hash(text))

    def rollback(self, count: int) -> None:
        _real["rollback"](self, count)
        del self.history[len(self.history) - count :]

    def fill_next_token_bitmask(self, bitmask: Any, index: int = 0) -> None:
        if (key := tuple(self.history)) in _made:
            np.asarray(bitmask)[index], seconds = _made[key]
            cpu_time.skipped += seconds
        else:
            began = time.thread_time()
            _real["fill_next_token_bitmask"](self, bitmask, index)
            _made[key] = np.asarray(bitmask)[index].copy(), time.thread_time() - began


def _noted(matcher: _Matcher, is_accepted: bool, step: int) -> bool:
    if is_accepted:
        matcher.history.append(step)
    return is_accepted


@contextmanager
def remembered() -> Iterator[None]:
    methods = {name: each for name, each in vars(_Matcher).items() if callable(each)}
    with patch.multiple(GrammarMatcher, **methods):
        yield
