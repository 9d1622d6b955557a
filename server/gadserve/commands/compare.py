"""`gad compare`: one request under masking and under alignment, and where they part."""

import asyncio
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from gadserve.commands import answers
from gadserve.commands.files import read_json
from gadserve.commands.lines import CHAT
from gadserve.commands.modes import Json, aligned
from gadserve.commands.remote import Target, connect
from gadserve.commands.statistics import Share, independent_gain
from gadserve.commands.terminal import printable, table

Shares = dict[str, float]
_BAR, _NAME, _ROWS = 20, 44, 12
_NOTABLE = 0.05


def compare(file: Path, target: Target, draws: int) -> None:
    request = read_json(file)
    if not isinstance(request, dict):
        raise ValueError(f"{file} must hold a chat request.")
    # The options of a `choice` are scored. Any other answers are drawn and counted.
    greedy = request.get("temperature") == 0
    scored = not greedy and "choice" in (request.get("structured_outputs") or {})
    request |= {"n": 1 if scored or greedy else draws, "stream": False}
    masked = request | {"alignment": {"mode": "mask", "probabilities": scored}}
    sides = [
        asyncio.run(_choices(target, body))
        for body in (masked, aligned(request, probabilities=scored))
    ]
    if scored:
        print(picture(*(choices[0]["alignment"]["probabilities"] for choices in sides)))
        return
    drawn = [[_answer(choice) for choice in choices] for choices in sides]
    print(picture(*map(_shares, drawn)))
    if rows := by_field(*drawn):
        print(f"\n{table(rows)}")


async def _choices(target: Target, request: Json) -> list[Json]:
    async with connect(target) as remote:
        reply = await remote.post(CHAT, answers.encode(request))
    if error := reply.error():
        raise ValueError(f"The server answered {reply.status}: {printable(error['message'])}")
    choices = answers.choices_of(reply.json())
    if "alignment" not in choices[0]:
        raise ValueError("The request has no constraint, or the server does not align.")
    return choices


def _answer(choice: Json) -> Any:
    calls = answers.calls_of(choice)
    return calls[0] if len(calls) == 1 else calls or answers.document(answers.text_of(choice))


def _shares(drawn: list[Any]) -> Shares:
    counts = Counter(each if isinstance(each, str) else answers.shown(each) for each in drawn)
    return {answer: count / len(drawn) for answer, count in counts.items()}


def by_field(masked: list[Any], ours: list[Any]) -> list[dict[str, object]]:
    """For each field, the value whose share differs most. The field that differs most is first."""
    paths = (path for answer in masked + ours for path, _ in answers.leaves(answer))
    rows: list[tuple[float, dict[str, object]]] = []
    for field in filter(None, dict.fromkeys(map(answers.field_of, paths))):
        before, after = (
            Counter(answers.shown(answers.values_at(answer, field)) for answer in side)
            for side in (masked, ours)
        )
        value = max(after + before, key=lambda v: (abs(after[v] - before[v]), after[v]))
        theirs, own = Share(before[value], len(masked)), Share(after[value], len(ours))
        gain = independent_gain(own, theirs)
        row = {"Field": answers.pointer(field), "Value": value, "masking": theirs, "aligned": own}
        rows.append((abs(gain.value), row | {"Difference": gain}))
    return [row for _, row in sorted(rows, key=lambda each: -each[0])]


def picture(masked: Shares, aligned: Shares) -> str:
    pairs = {text: (masked.get(text, 0.0), aligned.get(text, 0.0)) for text in masked | aligned}
    ranked = sorted(pairs, key=lambda text: -max(pairs[text]))[:_ROWS]
    lines = [f"{'':<{_NAME}}  {'masking':<{_BAR + 7}}aligned"]
    for text in ranked:
        bars = (f"{'█' * round(share * _BAR):<{_BAR}} {share:4.0%}" for share in pairs[text])
        lines.append(f"{printable(text)[:_NAME]:<{_NAME}}  {'  '.join(bars)}")
    distance = sum(abs(ours - theirs) for theirs, ours in pairs.values()) / 2
    lines += ["", f"Total variation: {distance:.2f}"]
    if distance < _NOTABLE:
        return "\n".join([*lines, "The two agree."])
    # The prefix that masking overweights most: the shortest, of those that do so nearly alike.
    excess: Shares = defaultdict(float)
    for text, (theirs, ours) in pairs.items():
        for size in range(1, len(text) + 1):
            excess[text[:size]] += theirs - ours
    most = max(excess.values())
    prefix = min((each for each in excess if excess[each] >= 0.9 * most), key=len)
    shares = [
        sum(pair[side] for text, pair in pairs.items() if text.startswith(prefix))
        for side in (0, 1)
    ]
    lines.append(
        f'They part at "{printable(prefix)}": masking goes that way {shares[0]:.0%} of the time, '
        f"but of the model's valid answers {shares[1]:.0%} do."
    )
    return "\n".join(lines)
