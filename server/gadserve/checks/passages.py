"""The passages that a check's `of` and `by` name."""

from typing import Any

from gadserve.checks.base import Place, Sources, shown, sibling
from gadserve.constraint.json.document import Value
from gadserve.errors import InvalidConstraint
from gadserve.quoting.source import Quoted

_ROLES = {"messages.user": "user", "messages.tool": "tool"}


class Passages:
    def __init__(self, of: str, by: str | None) -> None:
        self.of, self.by = of, by

    def source(self, sources: Sources) -> Quoted:
        if (key := (Quoted, self.of)) not in sources.prepared:
            sources.prepared[key] = Quoted(self._texts(sources))
        return sources.prepared[key]  # type: ignore[no-any-return]

    def flaw(self, place: Place) -> str | None:
        if self.by and not place.holder.at(self.by).kinds:
            return f"the object has no {self.by!r} to name the passage"
        return None

    def named(self, value: Value) -> str | None:
        """Return the id of the value's passage. None is any passage."""
        return str(sibling(value, self.by)) if self.by else None

    def naming_fault(self, value: Value, source: Quoted) -> str | None:
        named = sibling(value, self.by) if self.by else None
        if self.by and (named is None or str(named) not in source.texts):
            return f"{self.by} is {shown(named)}, which names no passage of {self.of}."
        return None

    def where(self, value: Value) -> str:
        return f"passage {shown(sibling(value, self.by))}" if self.by else self.of

    def _texts(self, sources: Sources) -> dict[str | int, str]:
        of = self.of
        data = sources.messages.get(_ROLES[of], []) if of in _ROLES else sources.named(of)
        data = {of: data} if isinstance(data, str) else data
        listed = data if isinstance(data, list) else [data]
        passages: Any = data if isinstance(data, dict) else dict(enumerate(listed))
        if set(map(type, passages.values())) - {str}:
            message = f"context.{of} must be a text, or a list or object of texts."
            raise InvalidConstraint(message, param="context")
        return passages  # type: ignore[no-any-return]
