"""A constraint as plain data, before and after it is compiled."""

import hashlib
import json
from collections.abc import Callable
from enum import IntEnum
from typing import Any, Literal

import msgspec
from msgspec import Struct

from gadserve import limits
from gadserve.constraint.expr import Grammar
from gadserve.constraint.spans import Spans
from gadserve.errors import InvalidConstraint, LimitExceeded
from gadserve.index.format import Index

Kind = Literal["json", "regex", "choice", "grammar", "structural_tag"]


class Spec(Struct, frozen=True):
    kind: Kind
    source: str  # JSON text, but for a regex or a grammar.
    compact: bool = False  # No white space between JSON tokens.
    closed: bool = False  # No undeclared keys where a schema is silent on them.
    tools: bool = False  # The documents are tool calls, which vLLM's parser finds.
    tracked: bool = True
    ours: bool = False  # A language's grammar, which is known to compile, if slowly.
    relaxed: bool = False  # Each value of a schema is held to its type alone.
    special_prose: bool = False  # Free text may hold any special token: the tool parser reads them.
    # The site of each `stated` check, with the decimals and ISO dates that its source prints.
    stated: tuple[tuple[str, tuple[str, ...]], ...] = ()
    salt: str = ""  # With them: only requests with one `cache_salt` share the grammar.

    def key(self) -> str:
        try:
            encoded = msgspec.msgpack.encode(self)
        except UnicodeEncodeError:
            raise InvalidConstraint("The constraint holds a lone surrogate. Remove it.") from None
        if len(encoded) > limits.CONSTRAINT_BYTES:
            raise LimitExceeded(
                f"The constraint is larger than {limits.CONSTRAINT_BYTES} bytes. "
                "Send large sets as `context` with an `in` check."
            )
        return hashlib.sha256(encoded).hexdigest()

    def parsed(self) -> Any:
        try:
            return json.loads(self.source)
        except (ValueError, RecursionError) as fault:
            raise InvalidConstraint(f"The constraint is not JSON: {fault}.") from None

    def schemas(self) -> list[Any]:
        """Return the JSON Schemas within, in the order that numbers the grammar's documents."""
        found: list[Any] = [self.parsed()] if self.kind == "json" else []
        if self.kind == "structural_tag":
            self.tag_with(lambda schema: found.append(schema))
        return found

    def other_schemas(self) -> list[Any]:
        """Return the JSON Schemas of a tag that XGrammar lowers itself."""
        found: list[Any] = []
        if self.kind == "structural_tag":
            self.tag_with(lambda _: None, found.append)
        return found

    def tag_with(
        self, replace: Callable[[Any], Any], rewrite: Callable[[Any], Any] = lambda schema: schema
    ) -> Any:
        """Return the structural tag with each of its JSON Schemas replaced by another format.

        One in another style than `json` stays for XGrammar to lower, as `rewrite` returns it.
        """

        def rewritten(part: Any) -> Any:
            if isinstance(part, list):
                return [rewritten(item) for item in part]
            if not isinstance(part, dict):
                return part
            if "json_schema" not in part:
                return {key: rewritten(value) for key, value in part.items()}
            if part.get("type") == "json_schema" and part.get("style", "json") == "json":
                return replace(part["json_schema"])
            if not self.tools and '"x-check"' in json.dumps(part):
                raise InvalidConstraint("x-check in a structural tag needs the `json` style.")
            return part | {"json_schema": rewrite(part["json_schema"])}

        tag = self.parsed()
        if isinstance(tag, dict) and "structures" in tag:
            tags = [
                {
                    "type": "tag",
                    "begin": item["begin"],
                    "content": {"type": "json_schema", "json_schema": item.get("schema") or True},
                    "end": item["end"],
                }
                for item in tag["structures"]
            ]
            form = {"type": "triggered_tags", "triggers": tag.get("triggers"), "tags": tags}
            tag = {"type": "structural_tag", "format": form}
        return rewritten(tag)


class Program(Struct):
    """All that the engine needs to mask a rollout.

    The engine compiles it again, once the sandbox has shown that to be safe. That is quicker than
    passing the result: serialised, a compiled grammar grows with the square of its rules.
    """

    ebnf: str
    grammar: Grammar | None  # None where there is no tracker.
    loose: bool  # XGrammar's masks admit too much, and the tracker narrows them.
    special: list[int]  # The special tokens that the grammar names.
    by_token: bool  # The grammar speaks of tokens, so it means nothing in another vocabulary.
    special_prose: bool = False
    words: list[bytes] = []  # Those that a language's grammar spells: it is masked by stand-ins.


class Loading(IntEnum):
    """When a host has XGrammar compile a program."""

    ON_DEMAND = 0  # It is quick, and few of its masks if any are XGrammar's.
    AHEAD = 1  # On a thread.
    YIELDING = 2  # On a thread that gives way to the model.


class Built(Struct):
    program: bytes  # An encoded Program. The gateway passes it on unread.
    fewest_tokens: int
    loading: Loading
    # For each of `Spec.schemas`, the (pointer, keyword) pairs whose violations may pass the mask.
    # Empty where no such thing is known of them.
    loose: list[list[tuple[str, str]]] = []
    special: list[int] = []  # As in the program.


class Trial(Struct):
    """Texts to test against a program."""

    program: bytes
    texts: list[bytes]
    spans: dict[str, Spans] = {}
    indexes: dict[str, Index] = {}


class SandboxRequest(Struct):
    """It has one job: a constraint to build, a trial, or the MessagePack of a source to index."""

    spec: Spec | None = None
    trial: Trial | None = None
    source: bytes = b""
