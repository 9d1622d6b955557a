"""One labelled request in one mode: how it is sent, and how its reply is judged."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from gadserve_client import alignment_of, doubts, refusal_of

from gadserve.commands import answers
from gadserve.commands.answers import Field, Path
from gadserve.commands.evaluation.matching import in_order_of, judged_values, matches
from gadserve.commands.lines import Line
from gadserve.commands.modes import MASKING, Json, aligned
from gadserve.commands.remote import Reply

MODES = BASELINE, ALIGNED, DESCRIBED = "masking", "aligned", "describe"


@dataclass(frozen=True)
class Example:
    name: str
    url: str
    body: Json
    expected: Any

    @classmethod
    def of(cls, line: Line) -> Self:
        request = line.request
        if line.fault or not request.expected:
            raise ValueError(f"Line {line.number}: {line.fault or 'It needs an expected value.'}")
        name = f"line {line.number}" if request.custom_id is None else str(request.custom_id)
        body, expected = (answers.parse(bytes(raw)) for raw in (request.body, request.expected))
        if isinstance(expected, str) and isinstance(
            label := answers.document(expected), dict | list
        ):
            expected = label  # As a spreadsheet's cell holds it.
        return cls(name, request.url, body, expected)

    def request(self, mode: str) -> bytes:
        """Evaluation must not teach the server, or later examples would gain from earlier ones."""
        body = {key: value for key, value in self.body.items() if key != "n"}
        if mode == BASELINE:
            return answers.encode(body | MASKING)
        described = {"describe": True} if mode == DESCRIBED else {}
        return answers.encode(aligned(body, confidence=True, learn=False) | described)

    def fields(self) -> list[Field]:
        paths = (path for path, _ in answers.leaves(self.expected))
        return list(dict.fromkeys(map(answers.field_of, paths)))


class Value(NamedTuple):
    path: Path
    is_right: bool
    confidence: float | None


@dataclass
class Trial:
    example: Example
    error: str | None = None
    is_refused: bool = False  # The error says that the model had no good answer.
    answer: Any = None
    label: Any = None  # The expected value, in the answer's order if any will do.
    flags: dict[str, str] = field(default_factory=dict)
    values: list[Value] = field(default_factory=list)
    tokens: int = 0
    was_aligned: bool = False  # The server knows our fields.

    @property
    def is_right(self) -> bool:
        return self.error is None and matches(self.answer, self.label)

    @property
    def is_quietly_wrong(self) -> bool:
        return not (self.is_right or self.error or self.flags)

    def has_right(self, field: Field) -> bool:
        got, wanted = (answers.values_at(each, field) for each in (self.answer, self.label))
        return self.error is None and matches(got, wanted)


def judge(example: Example, mode: str, reply: Reply, any_order: bool) -> Trial:
    if error := reply.error():
        refusal = refusal_of(reply.json())
        tokens = refusal.alignment.tokens if refusal and refusal.alignment else 0
        reasons = (f"{v.path or '/'}: {v.message}" for v in refusal.violations) if refusal else ()
        reason = next(iter(reasons), error["message"])
        return Trial(example, reason, refusal is not None, tokens=tokens)
    body = answers.parse(reply.content)
    choice, usage = answers.choices_of(body)[0], body.get("usage") or {}
    trial = Trial(example, was_aligned="alignment" in choice)
    trial.answer, skipped = _answer(choice, example.expected)
    trial.label = in_order_of(trial.answer, example.expected) if any_order else example.expected
    trial.tokens = usage.get("completion_tokens") or usage.get("output_tokens") or 0
    confidence = {}
    if trial.was_aligned and mode != BASELINE:  # Other servers have no flag but an error.
        alignment = alignment_of(choice)
        trial.flags, trial.tokens, confidence = (
            doubts(choice),
            alignment.tokens,
            alignment.confidence or {},
        )
    for path, is_right in judged_values(trial.answer, trial.label):
        reported = answers.pointer(_as_reported(path, trial.answer) if skipped else path)
        trial.values.append(Value(path, is_right, confidence.get(reported)))
    return trial


def _answer(choice: Json, expected: Any) -> tuple[Any, bool]:
    """Return the answer in the label's form, and whether it holds whole tool calls."""
    if calls := answers.calls_of(choice):
        if isinstance(expected, list) or len(calls) > 1:
            return calls, True
        return (calls[0], True) if _is_call(expected) else (calls[0]["arguments"], False)
    text = answers.text_of(choice)
    if isinstance(expected, str) and expected.strip() == text.strip():
        return text, False
    data = answers.document(text)
    return (text if isinstance(expected, str) and not isinstance(data, str) else data), False


def _is_call(expected: Any) -> bool:
    return isinstance(expected, dict) and expected.keys() == {"name", "arguments"}


def _as_reported(path: Path, calls: Any) -> Path:
    """The server's paths begin within a call's arguments, after its number if there are several."""
    if isinstance(calls, list):
        number, path = path[:1] if len(calls) > 1 else (), path[1:]
    else:
        number = ()
    return (*number, *path[1:]) if path[:1] == ("arguments",) else (*number, "", *path)
