"""The steps between reading a constrained request and handing it to vLLM's route."""

from functools import partial
from typing import Any

from gadserve.answer.constraints import Constraints
from gadserve.engine.call import Call
from gadserve.gateway import custom_tools, prefills
from gadserve.gateway.exchange import this_exchange


async def prepare(
    call: Call, request: Any, constraints: Constraints, chat: Any, observe: bool
) -> None:
    """`chat` is vLLM's chat server."""
    this_exchange().call = call
    if not observe:
        prefills.take(call, request, partial(_reasoning_marks, chat))
        await custom_tools.compile_grammars(call.ask, constraints)


def _reasoning_marks(chat: Any) -> list[str]:
    reasoner_cls = chat.parser_cls and chat.parser_cls.reasoning_parser_cls
    if not reasoner_cls:
        return []
    reasoner = reasoner_cls(chat.renderer.tokenizer)
    return list(filter(None, (reasoner.reasoning_start_str, reasoner.reasoning_end_str)))
