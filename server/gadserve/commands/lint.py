"""`gad lint`: sort a constraint, warn of its traps, and test sample documents."""

import asyncio
import json
from pathlib import Path
from typing import Any

from gadserve.answer import samples
from gadserve.answer.constraints import Constraints
from gadserve.answer.options import Defaults, Options, refuse_open_and_closed
from gadserve.answer.task import Ask, Task
from gadserve.checks.base import Sources
from gadserve.commands.files import read_json, read_text
from gadserve.commands.traps import traps
from gadserve.config import load_config
from gadserve.constraint.sandbox import Sandbox
from gadserve.constraint.spec import Spec
from gadserve.constraint.vocabulary import Vocabulary
from gadserve.errors import ApiError
from gadserve.tables import open_tables

_GRAMMAR_SUFFIXES = (".ebnf", ".gbnf", ".bnf", ".lark")


def lint(
    file: Path, accept: list[Path], reject: list[Path], context: Path | None, config: str | None
) -> int:
    """Print the report and return the exit status."""
    is_grammar = file.suffix.lower() in _GRAMMAR_SUFFIXES or (
        file.suffix.lower() != ".json" and "::=" in read_text(file)
    )
    given = {"structured_outputs": {"grammar": read_text(file)}} if is_grammar else read_json(file)
    request = given if _is_request(given) else {"structured_outputs": {"json": given}}
    settings = load_config(config)
    named = read_json(context) if context else request.get("context", {})
    if not isinstance(named, dict):
        raise ValueError("The context must be a JSON object.")
    messages: dict[str, list[str]] = {}
    for message in request.get("messages", ()):
        if isinstance(message, dict) and isinstance(message.get("content"), str):
            messages.setdefault(message.get("role", ""), []).append(message["content"])
    sources = Sources(named, messages, settings, open_tables(settings))
    documents = [(path, True) for path in accept] + [(path, False) for path in reject]
    return asyncio.run(_lint(request, sources, documents))


def _is_request(given: Any) -> bool:
    return isinstance(given, dict) and bool(
        {"response_format", "structured_outputs", "tools"} & given.keys()
    )


def _specs(request: dict[str, Any]) -> dict[str, Spec]:
    """Return each constraint of a chat request, under its name."""
    closed = not Options.read(
        {"open_objects": request.get("open_objects")}, Defaults()
    ).open_objects
    try:
        specs = {
            tool["function"]["name"]: Spec(
                "json",
                json.dumps(tool["function"].get("parameters", {})),
                closed=closed,
                tools=True,
            )
            for tool in request.get("tools", ())
        }
        given = dict(request.get("structured_outputs") or {})
        refuse_open_and_closed(not closed, bool(given.get("disable_additional_properties")))
        if form := request.get("response_format"):
            schema = (
                form["json_schema"]["schema"]
                if form["type"] == "json_schema"
                else {"type": "object"}
            )
            given = (
                {"structural_tag": form} if form["type"] == "structural_tag" else {"json": schema}
            )
    except (KeyError, TypeError, ValueError) as fault:
        raise ValueError(f"The request's constraint is malformed at {fault}.") from None
    for kind in ("json", "regex", "choice", "grammar", "structural_tag"):
        if (source := given.get(kind)) is not None:
            text = source if isinstance(source, str) else json.dumps(source)
            specs[""] = Spec(kind, text, closed=closed)
    if not specs:
        raise ValueError("The request has no constraint.")
    return specs


async def _lint(
    request: dict[str, Any], sources: Sources, documents: list[tuple[Path, bool]]
) -> int:
    constraints = Constraints(Sandbox(Vocabulary.of_bytes()))
    try:
        tasks = []
        for name, spec in _specs(request).items():
            ask = Ask(sources=sources, label="lint")
            # Sorting needs no context, so only samples ask for one.
            task = Task(ask, await constraints.get(spec, ask.label), {}, {}, None, constraints)
            _describe(name, task)
            tasks += [await Task.prepare(ask, spec, constraints)] if documents else []
        passed = [
            await _test(path, wanted, tasks, constraints.sandbox) for path, wanted in documents
        ]
        return int(not all(passed))
    except ApiError as error:
        print(f"fault: {error}")
        return 1
    finally:
        await constraints.sandbox.close()
        for table in sources.tables.values():
            await table.close()


def _describe(name: str, task: Task) -> None:
    for entry in samples.sorting(task):
        print(
            f"{entry['enforced']:<10} {name}#{entry['path']}"
            if entry["path"]
            else f"mask       {entry['keyword']}"
        )
    for plan in task.constraint.plans:
        for where, warning in traps(plan, task.constraint.spec.tools):
            print(f"warning: {name}#{where}: {warning}")


async def _test(path: Path, wanted: bool, tasks: list[Task], sandbox: Sandbox) -> bool:
    """A document is accepted if any of the constraints takes it."""
    text, reason = read_text(path), None
    for task in tasks:
        # An editor ends a file with a line break, and lays JSON out as it likes.
        (result,) = await samples.judge_texts(
            task, [text.strip() if task.document else text.removesuffix("\n")], sandbox
        )
        if result["checker"] and (result["grammar"] or task.document):
            reason = None
            note = "" if result["grammar"] else " (valid, but the mask would not write it this way)"
            break
        found = result["violations"]
        reason = (
            f"{found[0].check} at {found[0].path or '/'}: {found[0].message}"
            if found
            else "it does not fit the grammar"
        )
    verdict = f"rejected: {reason}" if reason else f"accepted{note}"
    print(f"{'ok' if wanted == (reason is None) else 'fault'}: {path} is {verdict}")
    return wanted == (reason is None)
