"""`quote`: the string is a span of a source."""

import re
from typing import Any, Literal

from pydantic import BaseModel

from gadserve.checks.base import Check, Finding, Sources, shown, sibling
from gadserve.constraint import spans
from gadserve.constraint.json.document import Value
from gadserve.errors import InvalidConstraint

_ROLES = {"messages.user": "user", "messages.tool": "tool"}


class _Argument(BaseModel, extra="forbid", strict=True):
    of: str
    by: str | None = None
    match: Literal["whitespace", "exact"] = "whitespace"


class Quote(Check):
    steers = True

    def __init__(self, argument: Any) -> None:
        parsed = _Argument.model_validate(argument)
        self.of, self._by, self._exact = parsed.of, parsed.by, parsed.match == "exact"
        self.reads = frozenset([parsed.by] if parsed.by else [])

    def passages(self, sources: Sources) -> dict[str, tuple[str | int, str]]:
        """Map each passage's id, as a string, to the id itself and the text."""
        if (key := ("passages", self.of)) not in sources.prepared:
            data = (
                sources.messages.get(_ROLES[self.of], [])
                if self.of in _ROLES
                else sources.named(self.of)
            )
            data = {self.of: data} if isinstance(data, str) else data
            pairs = list(
                data.items()
                if isinstance(data, dict)
                else enumerate(data)
                if isinstance(data, list)
                else [(0, data)]
            )
            if not all(isinstance(text, str) for _, text in pairs):
                raise InvalidConstraint(
                    f"context.{self.of} must be a text, or a list or object of texts.",
                    param="context",
                )
            sources.prepared[key] = {str(name): (name, text) for name, text in pairs}
        return sources.prepared[key]  # type: ignore[no-any-return]

    async def prepare(self, sources: Sources) -> None:
        self.passages(sources)

    def spans(self, sources: Sources) -> spans.Spans:
        texts = {name: text for name, (_, text) in self.passages(sources).items()}
        return spans.of_passages(texts, self._by, self._exact)

    def find(self, value: Value, sources: Sources) -> Finding:
        if not isinstance(value.data, str) or not value.data.strip():
            return Finding("A quote must be a string that is not empty.")
        passages, where = self.passages(sources), self.of
        candidates = list(passages.values())
        if self._by:
            named = sibling(value, self._by)
            if named is None or str(named) not in passages:
                return Finding(f"{self._by} is {shown(named)}, which names no passage of {where}.")
            candidates, where = [passages[str(named)]], f"passage {shown(named)}"
        words = [value.data] if self._exact else value.data.split()
        pattern = re.compile(r"\s+".join(map(re.escape, words)))
        within_word = None
        for name, text in candidates:
            for match in pattern.finditer(text):
                start, end = match.span()
                if not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()):
                    return Finding(span=(name, start, end))
                within_word = within_word or Finding(span=(name, start, end))
        return within_word or Finding(f"{shown(value.data)} does not stand in {where}.")
