"""The families: the flags that serve each, and how its models write reasoning and calls."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.integration.families import files

Calls = list[tuple[str, dict]]


def dumps(value) -> str:
    return json.dumps(value, ensure_ascii=False)


def each(form: str, separator: str = "", around: str = "%s") -> Callable[[Calls], str]:
    return lambda calls: around % separator.join(form % (name, dumps(a)) for name, a in calls)


def pythonic(calls: Calls) -> str:
    written = (f"{name}({', '.join(f'{k}={v!r}' for k, v in a.items())})" for name, a in calls)
    return f"[{', '.join(written)}]"


@dataclass(frozen=True)
class Family:
    name: str
    fill: Callable[[Path], None]
    tool_parser: str
    calls: Callable[[Calls], str]
    reasoning_parser: str | None = None  # Without one, the reasoning is a scratchpad.
    thought: str = "%s"
    header: str = ""  # Before an answer that calls no tool.
    may_skip_reasoning: bool = False
    parallel_calls: bool = True
    hears_results: bool = True  # Its own template can render a call and its result.
    more_flags: tuple[str, ...] = ()

    def folder(self) -> Path:
        return files.cached(self.name, self.fill)

    def flags(self) -> list[str]:
        reasoning = ["--reasoning-parser", self.reasoning_parser] if self.reasoning_parser else []
        tools = ["--enable-auto-tool-choice", "--tool-call-parser", self.tool_parser]
        template = self.folder() / "chat_template.jinja"  # Naming it saves a search of seconds.
        named = ["--chat-template", str(template)] if template.exists() else []
        return [*tools, *reasoning, *named, *self.more_flags]

    def env(self) -> dict[str, str]:
        return {"TIKTOKEN_ENCODINGS_BASE": str(self.folder())}


_DEEPSEEK_CALL = (
    "<｜tool▁call▁begin｜>function<｜tool▁sep｜>%s\n```json\n%s\n```<｜tool▁call▁end｜>"
)
_MISTRAL = ("--tokenizer-mode", "mistral")
FAMILIES = [
    Family(
        *("qwen3", files.qwen3, "hermes"),
        each('<tool_call>\n{"name": "%s", "arguments": %s}\n</tool_call>'),
        *("qwen3", "<think>%s</think>"),
    ),
    Family(
        *("llama3.1", files.llama, "llama3_json"),
        each('{"name": "%s", "parameters": %s}', around="<|python_tag|>%s"),
        parallel_calls=False,
    ),
    Family("gemma3", files.gemma, "pythonic", pythonic, hears_results=False),
    Family(
        *("deepseek-v3", files.deepseek, "deepseek_v3"),
        each(_DEEPSEEK_CALL, "\n", "<｜tool▁calls▁begin｜>%s<｜tool▁calls▁end｜>"),
        *("deepseek_r1", "%s</think>"),
        hears_results=False,
    ),
    Family(
        *("mistral-v3", files.tekken_v3, "mistral"),
        each('{"name": "%s", "arguments": %s}', ", ", "[TOOL_CALLS][%s]"),
        more_flags=_MISTRAL,
    ),
    Family(
        *("mistral-v13", files.tekken_v13, "mistral"),
        each("[TOOL_CALLS]%s[ARGS]%s"),
        *("mistral", "[THINK]%s[/THINK]"),
        may_skip_reasoning=True,
        more_flags=_MISTRAL,
    ),
    Family(
        *("gpt-oss", files.gpt_oss, "openai"),
        each("<|channel|>commentary to=functions.%s <|constrain|>json<|message|>%s"),
        *("openai_gptoss", "<|channel|>analysis<|message|>%s<|end|><|start|>assistant"),
        header="<|channel|>final<|message|>",
        may_skip_reasoning=True,
        parallel_calls=False,
    ),
]
