"""`gad compare`: one request under masking and under alignment, and where they part."""

import json
import os
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import httpx

from gadserve.commands.files import read_json

Shares = dict[str, float]
_BAR, _NAME, _ROWS = 20, 44, 12
_NOTABLE = 0.05


def compare(file: Path, url: str, api_key: str | None, draws: int) -> None:
    request = read_json(file)
    if not isinstance(request, dict):
        raise ValueError(f"{file} must hold a chat request.")
    headers = {"Authorization": f"Bearer {api_key or os.environ.get('VLLM_API_KEY', 'none')}"}
    with httpx.Client(
        base_url=url.rstrip("/").removesuffix("/v1"), headers=headers, timeout=None
    ) as http:
        masked, aligned = (_distribution(http, request, mode, draws) for mode in ("mask", "auto"))
    print(picture(masked, aligned))


def _distribution(http: httpx.Client, request: dict[str, Any], mode: str, draws: int) -> Shares:
    """The options of a `choice` are scored. Any other answers are drawn and counted."""
    greedy = request.get("temperature") == 0
    scored = not greedy and "choice" in (request.get("structured_outputs") or {})
    alignment = (request.get("alignment", {}) if mode == "auto" else {"mode": mode}) | {
        "probabilities": scored
    }
    body = request | {
        "alignment": alignment,
        "n": 1 if scored or greedy else draws,
        "stream": False,
    }
    try:
        response = http.post("/v1/chat/completions", json=body)
    except httpx.TransportError as fault:
        raise ValueError(f"No server answers at {http.base_url}: {fault}") from None
    if not response.is_success:
        raise ValueError(f"The server answered {response.status_code}: {response.text}")
    choices = response.json()["choices"]
    if "alignment" not in choices[0]:
        raise ValueError("The request has no constraint, or the server does not align.")
    if scored:
        return dict(choices[0]["alignment"]["probabilities"])
    counts = Counter(_answer(choice["message"]) for choice in choices)
    return {answer: count / len(choices) for answer, count in counts.items()}


def _answer(message: dict[str, Any]) -> str:
    calls = [call["function"] for call in message.get("tool_calls") or ()]
    if calls:
        return " ".join(call["name"] + _compact(call["arguments"]) for call in calls)
    return _compact(message["content"] or "")


def _compact(text: str) -> str:
    try:
        return json.dumps(json.loads(text), ensure_ascii=False)
    except ValueError:
        return text


def picture(masked: Shares, aligned: Shares) -> str:
    pairs = {text: (masked.get(text, 0.0), aligned.get(text, 0.0)) for text in masked | aligned}
    ranked = sorted(pairs, key=lambda text: -max(pairs[text]))[:_ROWS]
    lines = [f"{'':<{_NAME}}  {'masking':<{_BAR + 7}}aligned"]
    for text in ranked:
        bars = (f"{'█' * round(share * _BAR):<{_BAR}} {share:4.0%}" for share in pairs[text])
        lines.append(f"{_shown(text)[:_NAME]:<{_NAME}}  {'  '.join(bars)}")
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
        f'They part at "{_shown(prefix)}": masking goes that way {shares[0]:.0%} of the time, '
        f"but of the model's valid answers {shares[1]:.0%} do."
    )
    return "\n".join(lines)


def _shown(text: str) -> str:
    """A model's text must not drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
