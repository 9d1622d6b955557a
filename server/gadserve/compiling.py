"""Compile a function with numba, on its first call. The result is kept on disk."""

from collections.abc import Callable
from typing import TypeVar, cast

from numba import njit

F = TypeVar("F", bound=Callable[..., object])


def kernel(function: F) -> F:
    return cast(F, njit(cache=True)(function))
