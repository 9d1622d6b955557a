"""One request's constraint, joined with its context: what to mask, and how to judge."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from gadserve.answer.constraints import Constraint, Constraints
from gadserve.answer.options import Options
from gadserve.checks import texts
from gadserve.checks.base import Sources
from gadserve.checks.gate import JsonReview
from gadserve.checks.plan import CheckPlan
from gadserve.checks.quote import Quote
from gadserve.checks.review import Review
from gadserve.constraint.spans import Spans
from gadserve.constraint.spec import Spec
from gadserve.languages import Language

_SOURCES_COMPARED = 64


@dataclass
class Tools:
    parameters: dict[str, Any]  # The schema of each tool, by name.
    required: bool
    content: Any  # The schema of an answer that calls no tool, or None.
    parse: Callable[[str], list[tuple[str, str]]]  # From a text to its (name, arguments).


@dataclass
class Ask:
    """What a request asks of us, beside its constraint."""

    options: Options = field(default_factory=Options)
    sources: Sources = field(default_factory=Sources)
    label: str = ""
    tools: Tools | None = None
    language: Language | None = None


@dataclass
class Task:
    ask: Ask
    constraint: Constraint
    spans: dict[str, Spans]
    tool_plans: dict[str, CheckPlan]
    content_plan: CheckPlan | None

    @classmethod
    async def prepare(cls, ask: Ask, spec: Spec, constraints: Constraints) -> "Task":
        """Compile, and refuse what is wrong with the request before it takes a model slot."""
        constraint, tools = await constraints.get(spec, ask.label), ask.tools
        task = cls(ask, constraint, {}, {}, None)
        if tools:
            for name, schema in tools.parameters.items():
                task.tool_plans[name] = await constraints.plan(schema, tool=True)
            if tools.content is not None:
                task.content_plan = await constraints.plan(tools.content, tool=False)
        for plan in task.plans():
            await plan.prepare(ask.sources)
        for document, plan in enumerate(constraint.plans):
            if plan.steered:
                task.spans |= await asyncio.to_thread(plan.spans, document, ask.sources)
        return task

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
            if self.constraint.spec.kind == "json" and not self.ask.tools
            else None
        )

    @property
    def early(self) -> bool:
        """Whether reviewing a text as it grows can save tokens."""
        return bool(self.ask.language or (self.document and self.document.early))

    def review(self, thought: str = "") -> Review:
        """Return a review for one candidate. vLLM's parser will see `thought` before it."""
        ask, constraint = self.ask, self.constraint
        if tools := ask.tools:
            plans = (self.tool_plans, self.content_plan, tools.required)
            find = partial(texts.tool_documents, lambda text: tools.parse(thought + text), *plans)
            return texts.EmbeddedReview(find, ask.sources)
        if self.document:
            return JsonReview(self.document, ask.sources)
        if constraint.plans:
            find = partial(texts.tagged_documents, constraint.start(), constraint.plans)
            return texts.EmbeddedReview(find, ask.sources)
        return texts.LanguageReview(ask.language) if ask.language else texts.unchecked

    def doubt(self, text: bytes) -> int | None:
        return texts.doubt(self.ask.language, text) if self.ask.language else None

    def warnings(self, spans: list[dict[str, Any]]) -> list[str]:
        """Name the sources that the model was to quote but was never shown."""
        sources = self.ask.sources
        quotes = {
            c.of: c for plan in self.plans() for _, _, c in plan.checks() if isinstance(c, Quote)
        }
        if self.ask.options.describe or not quotes:
            return []
        prompt = " ".join(
            word for texts in sources.messages.values() for t in texts for word in t.split()
        )
        quoted = {span["source"] for span in spans}
        return [
            f"The prompt does not contain {of}{'' if name == of else f'[{name!r}]'}, so the "
            "model cannot read what it is to quote. Put it in a message, or set describe."
            for of, check in quotes.items()
            for index, (name, text) in enumerate(check.passages(sources).values())
            if (index < _SOURCES_COMPARED or name in quoted)
            and " ".join(text.split()) not in prompt
        ]
