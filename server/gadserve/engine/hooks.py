"""Step into vLLM's objects where it offers no hook."""

from collections.abc import Callable
from functools import partial
from typing import Any


def around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a method of one object by `wrapper`, which gets the method as its first argument."""
    setattr(owner, name, partial(wrapper, getattr(owner, name)))
