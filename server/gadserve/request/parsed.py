"""What a request asks of us, beside its constraint."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from gadserve import languages
from gadserve.checks.base import Sources
from gadserve.config import Config
from gadserve.request.messages import field_of, texts_by_role
from gadserve.request.options import Options
from gadserve.tables import Table


@dataclass(frozen=True)
class Tools:
    parameters: dict[str, Any]  # The schema of each tool, by name.
    required: bool
    content: Any  # The schema of an answer that calls no tool, or None.
    parse: Callable[[str], list[tuple[str, str]]]  # From a text to its (name, arguments).
    said: Callable[[str], str] | None = None  # From a text to its content, if markup may wrap it.
    parses_all: bool = False  # `parse` leaves out no kind of tool.
    prose_header: bytes = b""  # Markup with which the model begins an answer that calls no tool.


@dataclass(frozen=True)
class ParsedRequest:
    options: Options = field(default_factory=Options)
    sources: Sources = field(default_factory=Sources)
    label: str = ""  # For the metrics.
    tools: Tools | None = None
    language: languages.Language | None = None
    prefill: str = ""  # The start of the answer, as the caller wrote it.

    @classmethod
    async def read(
        cls, request: Any, options: Options, config: Config, tables: Mapping[str, Table], label: str
    ) -> Self:
        """`request` is a body of any API, as JSON or as vLLM's object."""
        salt = str(field_of(request, "cache_salt") or "")
        sources = Sources(options.context, texts_by_role(request), config, tables, salt)
        language = await languages.resolve(options.language, config) if options.language else None
        return cls(options, sources, label, language=language)
