"""A request with its constraint compiled: what to mask, and how to judge."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from gadserve import limits
from gadserve.answer.constraints import Constraint, Constraints, naming_tool
from gadserve.checks import texts
from gadserve.checks.gate import JsonReview
from gadserve.checks.plan import CheckPlan
from gadserve.checks.quote import Quote
from gadserve.checks.review import Review
from gadserve.checks.stated import Stated
from gadserve.constraint.json.document import Document, Value
from gadserve.constraint.spans import Spans
from gadserve.constraint.spec import Spec
from gadserve.index.format import Index
from gadserve.index.matching import SpanMatcher
from gadserve.request.parsed import ParsedRequest
from gadserve.request.unchecked import unchecked
from gadserve.violations import Violation

_SOURCES_COMPARED = 64


class Found(NamedTuple):
    """A value of a text's JSON, with the plan of its document."""

    plan: CheckPlan | None = None
    value: Value | None = None
    located: bool = False  # Its offsets are those of the text. A tool parser may have made it up.


@dataclass
class CompiledRequest:
    parsed: ParsedRequest
    constraint: Constraint
    constraints: Constraints
    spans: dict[str, Spans] = field(default_factory=dict)  # By the site of its check.
    matchers: dict[str, SpanMatcher] = field(default_factory=dict)  # By the key of its index.
    tool_plans: dict[str, CheckPlan] = field(default_factory=dict)
    content_plan: CheckPlan | None = None

    @classmethod
    async def prepare(
        cls, parsed: ParsedRequest, spec: Spec, constraints: Constraints
    ) -> "CompiledRequest":
        """Compile, and refuse what is wrong with the request before it takes a model slot."""
        if not parsed.options.checks:
            parsed, spec = unchecked(parsed, spec)
        constraint, tools = await constraints.get(spec, parsed.label), parsed.tools
        request = cls(parsed, constraint, constraints)
        if tools:
            label = parsed.label
            for name, schema in tools.parameters.items():
                with naming_tool(name):
                    request.tool_plans[name] = await constraints.vetted_plan(schema, True, label)
            if tools.content is not None:
                request.content_plan = await constraints.vetted_plan(tools.content, False, label)
        parsed.sources.indexes = constraints.indexes
        for plan in request.plans():
            await plan.prepare(parsed.sources)
        for document, plan in enumerate(constraint.plans):
            for site, check in plan.steering(document).items():
                indexed = await check.index(parsed.sources)
                request.spans[site] = Spans(indexed.key, check.by)
                request.matchers[indexed.key] = indexed.matcher
        if stated := request._stated_values():
            spec = replace(spec, stated=tuple(stated.items()), salt=parsed.sources.salt)
            request.constraint = await constraints.get_derived(spec, parsed.label)
        return request

    def _stated_values(self) -> dict[str, tuple[str, ...]]:
        """Numbers have no quotation marks to lay a set over, so they go into the grammar."""
        found, room = {}, limits.STATED_IN_MASK
        for document, plan in enumerate(self.constraint.plans):
            for site, check in plan.stating(document).items():
                values = check.statements(self.parsed.sources).values()
                if 0 < len(values) <= room:
                    found[site], room = tuple(sorted(map(_spelt, values))), room - len(values)
        return found

    @property
    def indexes(self) -> dict[str, Index]:
        return {key: matcher.index for key, matcher in self.matchers.items()}

    def plans(self) -> set[CheckPlan]:
        return {
            *self.constraint.plans,
            *self.tool_plans.values(),
            *filter(None, [self.content_plan]),
        }

    @property
    def document(self) -> CheckPlan | None:
        """The plan of an answer that is one JSON document and no more."""
        return (
            self.constraint.plans[0]
            if self.constraint.spec.kind == "json" and not self.parsed.tools
            else None
        )

    @property
    def early(self) -> bool:
        """Whether reviewing a text as it grows can save tokens."""
        return bool(self.parsed.language or (self.document and self.document.early))

    @property
    def may_conflict(self) -> bool:
        """Whether the mask holds a value to more than its type, and the caller wants to know."""
        constraint = self.constraint
        is_narrowed = constraint.built.loose and any(plan.narrowing for plan in constraint.plans)
        return bool(is_narrowed) and self.parsed.options.checks

    async def relaxed(self) -> Constraint:
        """Return the constraint under which the model can say what it means."""
        spec, language = self.constraint.spec, self.parsed.language
        if language:
            spec = replace(spec, source=language.relaxed_ebnf)
        else:
            spec = replace(spec, relaxed=True, stated=(), salt="")
        return await self.constraints.get_derived(spec, self.parsed.label)

    def review(self, thought: str = "") -> Review:
        """Return a review for one candidate. vLLM's parser will see `thought` before it."""
        parsed = self.parsed
        if self.document:
            return JsonReview(self.document, parsed.sources)
        if parsed.tools or self.constraint.plans:
            return texts.EmbeddedReview(partial(self._embedded, thought), parsed.sources)
        return texts.LanguageReview(parsed.language) if parsed.language else texts.unchecked

    def documents(self, text: bytes, thought: str) -> Iterator[Found]:
        """Yield the root of each document, in the order in which a review numbers them."""
        for plan, start, end, own_text in self._embedded(thought, text):
            try:
                root = Document(start).feed(own_text or text[:end], final=True).root
            except ValueError:
                root = None
            yield Found(plan, root, own_text is None)

    def subject(self, text: bytes, thought: str, failure: Violation) -> Found:
        """Return the value that a failure names."""
        documents = list(self.documents(text, thought))
        if failure.document >= len(documents):
            return Found()
        plan, root, located = documents[failure.document]
        return Found(plan, root and root.named(failure.path), located)

    def _embedded(self, thought: str, text: bytes) -> Iterator[texts.Embedded]:
        if tools := self.parsed.tools:
            plans = (self.tool_plans, self.content_plan, tools.required)
            written = len(list(self._tagged(text))) if tools.parses_all else 0
            yield from texts.tool_documents(tools.parse, tools.said, thought, *plans, written, text)
        elif self.document:
            yield texts.Embedded(self.document, 0, len(text))
        else:
            yield from self._tagged(text)

    def _tagged(self, text: bytes) -> Iterator[texts.Embedded]:
        constraint = self.constraint
        if constraint.plans and constraint.spec.kind == "structural_tag" and constraint.built.loose:
            yield from texts.tagged_documents(constraint.start().state, constraint.plans, text)

    def blamed_bytes(self, text: bytes) -> int | None:
        return texts.blamed_bytes(self.parsed.language, text) if self.parsed.language else None

    def warnings(self, spans: list[dict[str, Any]]) -> list[str]:
        """Name the sources that the model was to quote but was never shown."""
        if not self.parsed.options.checks:
            return ["checks is false, so no x-check ran, and a value may not be the one meant."]
        sources = self.parsed.sources
        quotes = {
            check.passages.of: check.passages
            for plan in self.plans()
            for _, _, check in plan.checks()
            if isinstance(check, Quote | Stated)
        }
        if self.parsed.options.describe or not quotes:
            return []
        prompt = [word for texts in sources.messages.values() for t in texts for word in t.split()]
        joined, cited = " ".join(prompt), [span["source"] for span in spans]

        def is_shown(text: str) -> bool:
            words = text.split(maxsplit=len(prompt))
            return len(words) <= len(prompt) and " ".join(words) in joined

        return [
            f"The prompt does not contain {of}{'' if name == of else f'[{name!r}]'}, so the "
            "model cannot read what it is to quote. Put it in a message, or set describe."
            for of, passages in quotes.items()
            for quoted in [passages.source(sources)]
            for name in dict.fromkeys([*quoted.ids[:_SOURCES_COMPARED], *cited])
            if not is_shown(quoted.texts.get(str(name), ""))
        ]


def _spelt(stated: Decimal | date) -> str:
    return stated.isoformat() if isinstance(stated, date) else f"{stated or abs(stated):f}"
