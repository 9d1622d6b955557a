"""An answer whose start the caller wrote. Those tokens are settled before the first draw."""

import asyncio
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from gadserve.answer.candidate import Candidate
from gadserve.answer.compiled import CompiledRequest
from gadserve.checks.base import shown
from gadserve.conflict.edits import Edit
from gadserve.constraint.expr import Flag
from gadserve.constraint.masks import Matcher
from gadserve.constraint.reader import Cursor, StringRules
from gadserve.constraint.spec import Program
from gadserve.constraint.vocabulary import Vocabulary
from gadserve.errors import ApiError, ChecksFailed, TooFewTokens, Unsatisfiable
from gadserve.rollout.settings import Settings

_SHOWN_BYTES = 40


async def begin(
    request: CompiledRequest,
    settings: Settings,
    room: int,
    vocabulary: Vocabulary,
    tokenize: Callable[[str], list[int]],
) -> tuple[Settings, int]:
    """Return the settings and the fewest tokens of an answer. Both count the prefill."""
    parsed, built = request.parsed, request.constraint.built
    if not parsed.prefill:
        return settings, built.fewest_tokens
    if parsed.options.alignment.probabilities:
        param = "alignment.probabilities"
        raise ApiError(f"{param} cannot be used with a prefill. Remove one.", param=param)
    tokens = _tokens(parsed.prefill, vocabulary, tokenize)
    cursor = await _follow(request, tokens, vocabulary)
    _refuse_begun_call(request, cursor)
    await _refuse_failed_checks(request)
    needed = len(vocabulary.encode(cursor.state.closing())) if cursor else 0
    left = min(settings.max_tokens, room - len(tokens))
    if left < max(needed, 1):
        raise TooFewTokens(
            f"The shortest valid answer needs {max(needed, 1)} tokens after the prefill, but "
            f"max_tokens and the context leave {max(left, 0)}. Raise it.",
            param="max_tokens",
        )
    least = settings.stopping.min_tokens
    settings = replace(
        settings,
        prefill=tuple(tokens),
        max_tokens=len(tokens) + left,
        stopping=replace(settings.stopping, min_tokens=least and len(tokens) + least),
    )
    return settings, len(tokens) + needed


def keep(answer: Candidate, prefill: str) -> None:
    """Move the answer's changes behind the prefill, which the caller holds already."""
    if not prefill:
        return
    given, text = prefill.encode(), answer.answer
    if not text.startswith(given):
        raise ChecksFailed(
            "The answer passes its checks only with a change to the prefill. End the prefill "
            "before the value that it begins.",
            violations=[violation.body() for violation in answer.outcome.dropped],
            candidate=answer.drawn.decode(errors="replace"),
        )
    starts = [*(edit.start for edit in answer.edits), *(at for at, _ in answer.outcome.removed)]
    if any(start < len(given) for start in starts):
        answer.outcome.removed = []
        answer.edit([Edit(len(given), len(answer.drawn), text[len(given) :])])


def _tokens(text: str, vocabulary: Vocabulary, tokenize: Callable[[str], list[int]]) -> list[int]:
    """The tokenizer's own spelling, unless it adds a space or reads markup in the text."""
    try:
        data = text.encode()
    except UnicodeError:
        raise _misfit("it holds a lone surrogate") from None
    usual = tokenize(text)
    if vocabulary.special.isdisjoint(usual) and vocabulary.text(usual) == data:
        return usual
    if (spelt := vocabulary.spell(data)) is None:
        raise _misfit("the model has no tokens for it")
    return spelt


async def _follow(
    request: CompiledRequest, tokens: list[int], vocabulary: Vocabulary
) -> Cursor | None:
    """Return the place after the prefill, or None where the grammar has no tracker."""
    program = msgspec.msgpack.decode(request.constraint.built.program, type=Program)
    if program.grammar is None:
        matcher = Matcher(await request.constraints.masker(request.constraint, vocabulary))
        followed: list[int] = []
        for token in tokens:
            followed.append(token)
            if not matcher.follows(followed, []):
                raise _misfit_at(vocabulary.text(followed))
        return None
    cursor = request.constraint.start()
    rules = StringRules(program.grammar.slots, request.spans, request.matchers)
    for data in (vocabulary.tokens[token] for token in tokens):
        after = cursor.advance(data)
        if after is None or (program.grammar.slots and not rules.allows(cursor, data)):
            raise _misfit_at(cursor.text + data)
        cursor = after
        await asyncio.sleep(0)
    return cursor


def _refuse_begun_call(request: CompiledRequest, cursor: Cursor | None) -> None:
    """vLLM's parser sees only what follows the prefill, so it would find no call."""
    tools, text = request.parsed.tools, request.parsed.prefill
    if tools is None:
        return
    is_prose = cursor is None or cursor.state.flags & Flag.PROSE
    is_content = tools.content is not None and text.lstrip().startswith(("{", "["))
    if tools.required or not (is_prose or is_content) or tools.parse(text):
        raise ApiError("A prefill cannot hold or begin a tool call. Remove it.", param="messages")


async def _refuse_failed_checks(request: CompiledRequest) -> None:
    outcome = await request.review()(request.parsed.prefill.encode(), final=False)
    for violation in outcome.failures:
        where = violation.path or "/"
        raise _misfit(f"it fails the check {violation.check!r} at {where}. {violation.message}")


def _misfit_at(text: bytes) -> Unsatisfiable:
    end = shown(text[-_SHOWN_BYTES:].decode(errors="replace"))
    return _misfit(f"no valid answer goes on as it does at the end of {end}")


def _misfit(reason: str) -> Unsatisfiable:
    return Unsatisfiable(f"The prefill does not fit: {reason.rstrip('.')}.", param="messages")
