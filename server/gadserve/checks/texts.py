"""Judge the texts that are not one JSON document: programs, tags and tool calls."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gadserve.checks.base import Sources
from gadserve.checks.gate import JsonReview
from gadserve.checks.plan import CheckPlan
from gadserve.checks.review import Outcome
from gadserve.constraint.expr import Flag
from gadserve.constraint.tracker import State
from gadserve.languages import Language
from gadserve.violations import Violation

ToolParser = Callable[[str], list[tuple[str, str]]]  # From a text to its (name, arguments).


async def unchecked(text: bytes, *, final: bool) -> Outcome:
    """The review of a regex, choice or grammar, where the mask has said all there is to say."""
    return Outcome(data=text, empty=final and not text)


def _bytes_to(text: str, index: int) -> int:
    return len(text[:index].encode())


def blamed_bytes(language: Language, text: bytes) -> int | None:
    """Return how many bytes of an unfinished program are likely to doom it."""
    program = text.decode(errors="ignore")
    end = language.suspect_name(program)
    return end and _bytes_to(program, end)


class LanguageReview:
    def __init__(self, language: Language) -> None:
        self._language, self._lines = language, 0

    async def __call__(self, text: bytes, *, final: bool) -> Outcome:
        # A name may turn out undefined only at the end, so a program is held until then.
        outcome = Outcome(math.inf if final else 0, data=text)
        if not final and (lines := text.rfind(b"\n") + 1) <= self._lines:
            return outcome
        self._lines = len(text) if final else lines
        program = text[: self._lines].decode(errors="replace")
        if violation := await self._language.check(program, final=final):
            could_go_on = final and violation.end >= len(program)  # Only its ending there fails.
            in_bytes = replace(
                violation,
                start=_bytes_to(program, violation.start),
                end=len(text) + 1 if could_go_on else _bytes_to(program, violation.end),
                blamed=violation.blamed and _bytes_to(program, violation.blamed),
            )
            outcome.failures.append(in_bytes)
        return outcome


class Embedded(NamedTuple):
    """A document within a text. Where the text does not hold it as JSON, `text` is given."""

    plan: CheckPlan | None  # None for a call to a tool that does not exist.
    start: int = 0
    end: int = 0
    text: bytes | None = None


class EmbeddedReview:
    """Holds the text, but for leading prose, until every document in it is checked."""

    def __init__(self, find: Callable[[bytes], Iterator[Embedded]], sources: Sources) -> None:
        self._find, self._sources = find, sources

    async def __call__(self, text: bytes, *, final: bool) -> Outcome:
        if not final:
            return Outcome(hold=0)
        whole, data = Outcome(), []
        for index, (plan, start, end, own_text) in enumerate(self._find(text)):
            if plan is None:
                message = "It is not a whole call to one of the tools."
                violation = Violation("", "schema", message, 0, len(text) + 1, document=index)
                whole.failures.append(violation)
                continue
            part = await JsonReview(plan, self._sources, start)(own_text or text[:end], final=True)
            if own_text is not None:  # Its offsets mean nothing in the text.
                failures = part.failures or part.dropped
                failures = [replace(failure, start=0, end=len(text) + 1) for failure in failures]
                part = replace(
                    part, failures=failures, dropped=[], dropped_items=[], removed=[], evidence={}
                )
            whole.failures += [replace(failure, document=index) for failure in part.failures]
            whole.reported += [replace(each, document=index) for each in part.reported]
            whole.dropped += [replace(each, document=index) for each in part.dropped]
            whole.dropped_items += part.dropped_items
            whole.removed += part.removed
            whole.spans += part.spans
            whole.support |= part.support
            whole.warnings += part.warnings
            whole.roots += part.roots
            whole.evidence |= part.evidence
            data.append([id(plan), part.data])
        whole.data = data or text
        return whole


def tagged_documents(start: State, plans: Sequence[CheckPlan], text: bytes) -> Iterator[Embedded]:
    """Find the documents of a structural tag by the marks that the tracker passes."""
    state: State | None = start
    begun: dict[int, int] = {}
    ends: dict[tuple[int, int], int] = {}  # A number may end at several places: keep the last.
    for offset in range(len(text) + 1):
        if state is None:
            break
        for mark in state.marks:
            if mark.flag == Flag.BEGIN:
                begun[mark.document] = offset
            elif mark.flag == Flag.END:
                ends[begun[mark.document], mark.document] = offset
        state = state.after(text[offset : offset + 1])
    places = {(begin, end): document for (begin, document), end in reversed(ends.items())}
    yield from (Embedded(plans[document], *place) for place, document in sorted(places.items()))


def tool_documents(
    parser: ToolParser,
    said: Callable[[str], str] | None,
    thought: str,
    tools: Mapping[str, CheckPlan],
    content: CheckPlan | None,
    required: bool,
    written: int,
    text: bytes,
) -> Iterator[Embedded]:
    """Find the arguments as vLLM's parser will hand them to the caller.

    `said` returns the content of a text without calls, which may stand within markup. Both it
    and `parser` see `thought` before the text. The grammar has seen so many calls `written`, and
    one that the parser overlooks is a failure.
    """
    decoded = text.decode(errors="replace")
    calls = parser(thought + decoded)
    if content and not (calls or required):
        yield _content(content, text, said(thought + decoded).encode() if said else text)
    elif len(calls) < max(written, required):
        yield Embedded(None, 0, len(text))
        return
    offset = 0
    for name, arguments in calls:
        if place := _locate(decoded, arguments, offset):
            start, end = (_bytes_to(decoded, index) for index in place)
            offset = place[1]
            yield Embedded(tools.get(name), start, end)
        else:
            yield Embedded(tools.get(name), text=arguments.encode() or b"{}")


def _content(plan: CheckPlan, text: bytes, content: bytes) -> Embedded:
    start = text.rfind(content.strip())
    if start < 0:
        return Embedded(plan, text=content)
    return Embedded(plan, start, start + len(content.strip()))


def _locate(text: str, arguments: str, offset: int) -> tuple[int, int] | None:
    decoder = json.JSONDecoder()
    for opening in re.compile(r"\{").finditer(text, offset):
        try:
            data, end = decoder.raw_decode(text, opening.start())
            if data == json.loads(arguments):
                return opening.start(), end
        except (ValueError, RecursionError):
            continue
    return None
