"""A case: one prompt, its constraint at each level of enforcement, and its judge."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import jsonschema_rs
from gadserve.request.unchecked import without_checks

from loadtest.harness.client import Reply
from loadtest.harness.data import Json

# none: the prompt alone. grammar: what any vLLM takes. default: `language` too. checks: all.
Level = Literal["none", "grammar", "default", "checks"]
# Named facts about an answer. Always `valid`; `correct` where the truth is known.
Verdict = dict[str, float]

# Of a reply, its document and the path of a scalar in that.
IsRight = Callable[[Reply, Any, tuple[Any, ...]], bool]


@dataclass(frozen=True, slots=True)
class Case:
    id: str
    prompt: str
    max_tokens: int
    constraint: Json  # Request fields as gadserve takes them, checks included.
    judge: Callable[[Reply], Verdict]  # Never trusts the server's own verdict.
    example: tuple[str, str] | None = None  # A worked question and answer, shown first.
    is_right: IsRight | None = None

    async def request(self, level: Level) -> Json:
        turns = [*zip(("user", "assistant"), self.example or (), strict=False)]
        messages = [{"role": role, "content": text} for role, text in turns]
        messages.append({"role": "user", "content": self.prompt})
        return {"messages": messages, "max_tokens": self.max_tokens} | await self._fields(level)

    def verdict(self, reply: Reply) -> Verdict:
        return self.judge(reply) if reply.ok else {"valid": False}

    async def _fields(self, level: Level) -> Json:
        if level == "none":
            return {}
        if level == "checks":
            return self.constraint
        fields: Json = without_checks(self.constraint)
        fields.pop("context", None)
        if level == "grammar" and "language" in fields:
            fields["structured_outputs"] = {"grammar": await _grammar(fields.pop("language"))}
        return fields


async def _grammar(language: Json) -> str:
    from gadserve.config import Config
    from gadserve.languages import LanguageSpec, resolve

    ebnf: str = (await resolve(LanguageSpec(**language), Config())).ebnf
    return ebnf


def closed_object(**properties: Json) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def response_format(name: str, schema: Json) -> Json:
    wrapper = {"name": name, "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": wrapper}}


def parse(text: str, schema: Json) -> Any:
    """Return the document if the whole text is one that fits the schema, else None."""
    try:
        document = json.loads(text)
        return document if jsonschema_rs.is_valid(schema, document) else None
    except ValueError:
        return None


def schema_case(name: str, id: str, prompt: str, max_tokens: int, schema: Json) -> Case:
    """A case that asks for nothing but a valid document."""

    def judge(reply: Reply) -> Verdict:
        return {"valid": parse(reply.content, schema) is not None}

    return Case(id, prompt, max_tokens, response_format(name, schema), judge)


def embedded_json(text: str) -> str:
    """Cut the first JSON object out of prose, as a caller without constraints would."""
    if (start := text.find("{")) >= 0:
        with suppress(ValueError):
            return text[start : json.JSONDecoder().raw_decode(text, start)[1]]
    return text


def embedded_code(text: str) -> str:
    """Cut the first fenced block out of prose, as a caller without constraints would."""
    block = re.search(r"```\w*[ \t]*\n(.*?)(?:```|\Z)", text, re.DOTALL)
    return block[1] if block else text
