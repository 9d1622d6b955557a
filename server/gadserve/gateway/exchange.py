"""One HTTP request on a route that generates, as the middleware and the gateway share it."""

from contextvars import ContextVar
from dataclasses import dataclass

from gadserve.engine.call import Call
from gadserve.errors import ApiError
from gadserve.gateway.wires import OPENAI, Wire


@dataclass
class Exchange:
    wire: Wire = OPENAI
    call: Call | None = None  # None for a request with no constraint.
    refusal: ApiError | None = None  # To be sent in place of what vLLM's route makes of it.


current_exchange: ContextVar[Exchange] = ContextVar("gadserve_exchange")


def this_exchange() -> Exchange:
    """A route that another plugin adds has no middleware of ours, and speaks as OpenAI does."""
    return current_exchange.get(None) or Exchange()
