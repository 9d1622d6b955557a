"""How much of the engine's time is spent in gadserve's code, and not in vLLM's."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from gadserve.integration.hooks import HOOKS
from vllm.v1.core.sched.async_scheduler import AsyncScheduler

from loadtest.pace.clock import Clock

_OVERRIDDEN = [
    name for hook in HOOKS["scheduler"] if hook.use == "overrides" for name in hook.names
]


class Account:
    """Each of our scheduler's methods turns the count on, and vLLM's method within it off.

    Around the model runner, all that is on the clock is our adapter.
    """

    def __init__(self, clock: Clock) -> None:
        self.seconds, self._clock = 0.0, clock

    @contextmanager
    def counting(self, scheduler: Any, runner: Any) -> Iterator[None]:
        with ExitStack() as stack:
            for name in _OVERRIDDEN:
                for owner, sign in ((type(scheduler), 1), (AsyncScheduler, -1)):
                    counted = self._counted(getattr(owner, name), sign)
                    stack.enter_context(patch.object(owner, name, counted))
            for name in ("prepare_inputs", "sample_tokens", "read"):
                counted = self._counted(getattr(runner, name), 1)
                stack.enter_context(patch.object(runner, name, counted))
            yield

    def _counted(self, method: Callable[..., Any], sign: int) -> Callable[..., Any]:
        def counted(*args: Any, **kwargs: Any) -> Any:
            began = self._clock.work
            result = method(*args, **kwargs)
            self.seconds += sign * (self._clock.work - began)
            return result

        return counted
