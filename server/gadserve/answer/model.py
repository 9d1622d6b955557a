"""What answering needs of the model. vLLM's side is `engine.thinking`."""

from typing import Any, Protocol

from gadserve.rollout.messages import Lesson
from gadserve.rollout.settings import Settings
from gadserve.search.search import Rollouts

Calls = list[dict[str, Any]]  # As in `error.calls`.


class Thought(Protocol):
    """The model once it has reasoned, ready to answer."""

    max_tokens: int  # What is left for the answer.
    text: str  # What vLLM's parsers will see before the answer.
    spent: int

    @property
    def rollouts(self) -> Rollouts: ...


class Model(Protocol):
    @property
    def thinks(self) -> bool: ...

    async def think(self, seed: int, index: int | None) -> Thought:
        """Reason, if the request asks for it. `index` is the choice to stream it to."""

    async def told(self, turns: list[Calls]) -> "Model | None":
        """Return the model after these turns of refused calls, if its context has room for them."""

    def prompt(self) -> str:
        """Return all the text that the model was shown."""

    def spell(self, tokens: list[int]) -> bytes: ...

    def encode(self, text: bytes) -> list[int]: ...

    def teach(self, settings: Settings, lessons: list[Lesson]) -> None: ...
