"""`gad lint`: sort a constraint, warn of its traps, and test sample documents."""

import asyncio
from pathlib import Path
from typing import Any

from gadserve.answer import samples
from gadserve.answer.constraints import Constraints
from gadserve.answer.task import Ask, Task
from gadserve.checks.base import Sources
from gadserve.commands.files import read_json, read_text
from gadserve.commands.saved import Saved, read_saved
from gadserve.commands.traps import traps
from gadserve.config import load_config
from gadserve.constraint.sandbox import Sandbox
from gadserve.constraint.spec import Spec
from gadserve.constraint.vocabulary import Vocabulary
from gadserve.errors import ApiError
from gadserve.tables import open_tables


def lint(
    file: Path, accept: list[Path], reject: list[Path], context: Path | None, config: str | None
) -> int:
    """Print the report and return the exit status."""
    settings = load_config(config)
    shared = Sources({}, {}, settings, open_tables(settings))
    given = {"context": read_json(context)} if context else {}
    documents = [(path, True) for path in accept] + [(path, False) for path in reject]
    try:
        saved = [each._replace(request=each.request | given) for each in read_saved(file)]
        return asyncio.run(_lint(saved, shared, documents))
    except ApiError as error:
        print(f"fault: {error}")
        return 1


async def _lint(saved: list[Saved], shared: Sources, documents: list[tuple[Path, bool]]) -> int:
    constraints = Constraints(Sandbox(Vocabulary.of_bytes()))
    try:
        # The lines of a batch mostly share their constraints, so each is reported at its first.
        names = {each.spec: each.name for each in reversed(saved)}
        specs = dict.fromkeys(each.spec for each in saved)
        if not all([await _describe(names[spec], spec, constraints) for spec in specs]):
            return 1
        asks = [(_ask(each.request, shared), each.spec) for each in saved]
        # Sorting needs no context, so only samples ask for one.
        tasks = [await Task.prepare(*each, constraints) for each in asks] if documents else []
        passed = [
            await _test(path, wanted, tasks, constraints.sandbox) for path, wanted in documents
        ]
        return int(not all(passed))
    finally:
        await constraints.sandbox.close()
        for table in shared.tables.values():
            await table.close()


def _ask(request: dict[str, Any], shared: Sources) -> Ask:
    context, given = request.get("context") or {}, request.get("messages")
    if not isinstance(context, dict):
        raise ValueError("The context must be a JSON object.")
    messages: dict[str, list[str]] = {}
    for message in given if isinstance(given, list) else ():
        if isinstance(message, dict) and isinstance(message.get("content"), str):
            messages.setdefault(str(message.get("role")), []).append(message["content"])
    return Ask(sources=Sources(context, messages, shared.config, shared.tables), label="lint")


async def _describe(name: str, spec: Spec, constraints: Constraints) -> bool:
    """Print a constraint's sorting and its traps, or its fault. Return whether it is sound."""
    try:
        task = Task(Ask(), await constraints.get(spec, "lint"), {}, {}, None, constraints)
    except ApiError as error:
        print(f"fault: {name.removesuffix(':')}: {error}" if name else f"fault: {error}")
        return False
    for entry in samples.sorting(task):
        what = f"#{entry['path']}" if entry["path"] else f" {entry['keyword']}"
        print(f"{entry['enforced']:<10} {(name + what).lstrip()}")
    for plan in task.constraint.plans:
        for where, warning in traps(plan, spec.tools):
            print(f"warning: {name}#{where}: {warning}")
    return True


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
            f"{found[0]['check']} at {found[0]['path'] or '/'}: {found[0]['message']}"
            if found
            else "it does not fit the grammar"
        )
    verdict = f"rejected: {reason}" if reason else f"accepted{note}"
    print(f"{'ok' if wanted == (reason is None) else 'fault'}: {path} is {verdict}")
    return wanted == (reason is None)
