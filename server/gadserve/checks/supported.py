"""`supported`: the evidence beside a value bears it out, in the eyes of a judge."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field

from gadserve import limits
from gadserve.checks.base import Check, CheckResult, Place, Sources, field_name, shown
from gadserve.checks.paths import Path
from gadserve.constraint.json.document import Value
from gadserve.errors import InvalidConstraint, LimitExceeded
from gadserve.judging.base import Pair

_FEWEST_WORDS = 3  # Of a text that is a claim by itself.
_SCORES = "support"  # Their key among what the checks keep for a request.


class _Argument(BaseModel, extra="forbid", strict=True):
    by: str
    question: str | None = None
    threshold: float = Field(0.5, ge=0, le=1)


class Supported(Check):
    verifies = True  # A claim is never drawn again to fit its evidence.
    reads = None  # So it waits for the whole object, whose citations may yet be repaired.

    def __init__(self, argument: Any) -> None:
        parsed = _Argument.model_validate(argument)
        self._path, self._question = Path(parsed.by), parsed.question
        self.threshold = parsed.threshold

    def flaw(self, place: Place) -> str | None:
        texts = self._path.shape(place.holder)
        if "string" not in texts.kinds | texts.any_item().kinds:
            return f"the schema has no text at {self._path.source}"
        return place.lacks("string", "number", "boolean")

    async def prepare(self, sources: Sources) -> None:
        if self._question and not isinstance(sources.named(self._question), str):
            raise InvalidConstraint(f"context.{self._question} must be a text.", param="context")

    def evidence(self, value: Value) -> list[Value]:
        """Return the texts at `by`, and those of a list that stands there."""
        return [
            text
            for match in self._path.select(value)
            for text in (match.children.values() if isinstance(match.data, list) else [match])
            if isinstance(text.data, str) and text.data.strip() and text is not value
        ]

    def claim(self, value: Value, sources: Sources) -> str:
        """Return the value as a sentence."""
        data = value.data
        said = ("no", "yes")[data] if isinstance(data, bool) else str(data).strip()
        if self._question:
            return f"{sources.named(self._question).strip()} {said}"
        is_sentence = len(said.split()) >= _FEWEST_WORDS or not said.isascii()
        return said if is_sentence else f"The {field_name(value)} is {said}."

    async def run(self, values: Sequence[Value], sources: Sources) -> list[CheckResult]:
        cases = [
            _pairs(self.claim(value, sources), [text.data for text in self.evidence(value)])
            for value in values
        ]
        await scores([pair for pairs in cases for pair in pairs], sources)
        return [
            self._result(value, await scores(pairs, sources))
            for value, pairs in zip(values, cases, strict=True)
        ]

    async def support(self, claim: str, evidence: list[str], sources: Sources) -> float:
        return max(await scores(_pairs(claim, evidence), sources), default=0.0)

    def _result(self, value: Value, found: list[float]) -> CheckResult:
        if not found or not str(value.data).strip():
            return CheckResult(f"No evidence for it stands at {self._path.source}.", support=0.0)
        fault = f"The text at {self._path.source} does not support {shown(value.data)}."
        return CheckResult(None if max(found) >= self.threshold else fault, support=max(found))


def _pairs(claim: str, evidence: list[str]) -> list[Pair]:
    """One text may suffice, or it may take them all."""
    texts = [*evidence, " ".join(evidence)] if len(evidence) > 1 else evidence
    return [Pair(text, claim) for text in texts]


async def scores(pairs: Sequence[Pair], sources: Sources) -> list[float]:
    """A request asks its judge about each pair once."""
    known: dict[Pair, float] = sources.prepared.setdefault(_SCORES, {})
    if new := [pair for pair in dict.fromkeys(pairs) if pair not in known]:
        if not (judge := sources.judge or sources.served_judge):
            raise InvalidConstraint("supported needs a judge. Use a server's /v1/grammars/check.")
        size = sum(len(evidence) + len(claim) for evidence, claim in (*known, *new))
        if (
            size + limits.JUDGED_PAIR_CHARACTERS * (len(known) + len(new))
            > limits.JUDGED_CHARACTERS
        ):
            raise LimitExceeded(
                f"supported judges at most {limits.JUDGED_CHARACTERS} characters for one request. "
                "Ask for fewer claims or choices."
            )
        known.update(zip(new, await judge.support(new), strict=True))
    return [known[pair] for pair in pairs]
