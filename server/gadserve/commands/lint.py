"""`gad lint`: sort a constraint, warn of its traps, and test sample documents."""

import asyncio
import dataclasses
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from gadserve.answer import samples
from gadserve.answer.compiled import CompiledRequest
from gadserve.answer.constraints import Constraints
from gadserve.commands.files import read_json, read_text
from gadserve.commands.saved import Saved, read_saved
from gadserve.commands.traps import traps
from gadserve.config import Config, load_config
from gadserve.constraint.sandbox import Sandbox
from gadserve.constraint.spec import Spec
from gadserve.constraint.vocabulary import Vocabulary
from gadserve.errors import ApiError
from gadserve.request.options import Defaults, Options
from gadserve.request.parsed import ParsedRequest
from gadserve.request.specs import spec_of
from gadserve.tables import Table, open_tables


def lint(
    file: Path, accept: list[Path], reject: list[Path], context: Path | None, config: str | None
) -> int:
    """Print the report and return the exit status."""
    given = {"context": read_json(context)} if context else {}
    documents = [(path, True) for path in accept] + [(path, False) for path in reject]
    try:
        saved = [each._replace(request=each.request | given) for each in read_saved(file)]
        return asyncio.run(_lint(saved, load_config(config), documents))
    except ApiError as error:
        print(f"fault: {error}")
        return 1


async def _lint(saved: list[Saved], config: Config, documents: list[tuple[Path, bool]]) -> int:
    constraints, tables = Constraints(Sandbox(Vocabulary.of_bytes())), open_tables(config)
    try:
        requests = [await _read(each, config, tables) for each in saved]
        # The lines of a batch mostly share their constraints, so each is reported at its first.
        firsts: dict[Spec, tuple[str, ParsedRequest]] = {}
        for each, (parsed, spec) in zip(saved, requests, strict=True):
            firsts.setdefault(spec, (each.name, parsed))
        if not all([await _describe(*first, spec, constraints) for spec, first in firsts.items()]):
            return 1
        if not documents:  # Sorting needs no context, so only samples ask for one.
            return 0
        compiled = [await CompiledRequest.prepare(*each, constraints) for each in requests]
        passed = [await _test(*each, compiled, constraints.sandbox) for each in documents]
        return int(not all(passed))
    finally:
        await constraints.sandbox.close()
        for table in tables.values():
            await table.close()


async def _read(
    saved: Saved, config: Config, tables: Mapping[str, Table]
) -> tuple[ParsedRequest, Spec]:
    """Read a request as the server does. A tool's schema stands without the call's markup."""
    options = Options.read(saved.request, Defaults())
    parsed = await ParsedRequest.read(saved.request, options, config, tables, "lint")
    if parsed.language and not saved.structured:
        return parsed, spec_of({"grammar": parsed.language.ebnf}, parsed)
    parsed = dataclasses.replace(parsed, language=None)
    return parsed, replace(spec_of(saved.structured, parsed), tools=saved.is_tool)


async def _describe(name: str, parsed: ParsedRequest, spec: Spec, constraints: Constraints) -> bool:
    """Print a constraint's sorting and its traps, or its fault. Return whether it is sound."""
    try:
        constraint = await constraints.get(spec, parsed.label)
    except ApiError as error:
        print(f"fault: {name.removesuffix(':')}: {error}" if name else f"fault: {error}")
        return False
    compiled = CompiledRequest(parsed, constraint, constraints)
    for entry in samples.sorting(compiled):
        what = f"#{entry['path']}" if entry["path"] else f" {entry['keyword']}"
        print(f"{entry['enforced']:<10} {(name + what).lstrip()}")
    for plan in compiled.constraint.plans:
        for where, warning in traps(plan, spec.tools):
            print(f"warning: {name}#{where}: {warning}")
    return True


async def _test(
    path: Path, wanted: bool, requests: list[CompiledRequest], sandbox: Sandbox
) -> bool:
    """A document is accepted if any of the constraints takes it."""
    text, reason = read_text(path), None
    for compiled in requests:
        # An editor ends a file with a line break, and lays JSON out as it likes.
        (result,) = await samples.judge_texts(
            compiled, [text.strip() if compiled.document else text.removesuffix("\n")], sandbox
        )
        if result["checker"] and (result["grammar"] or compiled.document):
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
