"""Measure the built-in languages: what they accept, and what their masks cost.

Run it as `python -m loadtest.languages`. Times are CPU time of one thread.
"""

import asyncio
import sysconfig
import time
import tokenize
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import xgrammar as xgr
from gadserve.config import Config
from gadserve.constraint.build import Builder
from gadserve.constraint.masks import Masker, Matcher
from gadserve.constraint.spec import Program, Spec
from gadserve.constraint.stand_ins import shapes
from gadserve.constraint.vocabulary import Vocabulary
from gadserve.languages import Language, LanguageSpec, resolve
from msgspec.structs import replace

from loadtest.harness.data import DATA, read

TOKENIZER = "ibm-granite/granite-4.0-350m"  # Like most, it has tokens such as `(name`.
TIMED_DATABASE = "car_1"


def humaneval() -> list[str]:
    return [row["prompt"] + row["canonical_solution"] for row in read("humaneval/problems.jsonl")]


def standard_library(every: int) -> list[str]:
    """Return every so many of this interpreter's modules, by sorted path, without its tests."""
    root = Path(sysconfig.get_path("stdlib"))
    left_out = {"site-packages", "test", "tests", "idle_test"}
    paths = [p for p in root.rglob("*.py") if not left_out & set(p.relative_to(root).parts)]
    texts = []
    for path in sorted(paths)[::every]:
        with tokenize.open(path) as file:
            texts.append(file.read())
    return texts


async def language(name: str, ddl: str | None = None) -> Language:
    return await resolve(LanguageSpec.model_validate({"name": name, "ddl": ddl}), Config())


@cache
def _without_vocabulary(ebnf: str) -> xgr.CompiledGrammar:
    return xgr.GrammarCompiler(xgr.TokenizerInfo([]), max_threads=1).compile_grammar(ebnf)


def in_grammar(language: Language, text: str) -> bool:
    matcher = xgr.GrammarMatcher(
        _without_vocabulary(language.ebnf), terminate_without_stop_token=True
    )
    return bool(matcher.accept_string(text) and matcher.is_terminated())


async def spider(dialect: str) -> list[tuple[Language, str]]:
    """Return each gold query with the language of its database."""
    ddl = {
        row["db_id"]: row["ddl"] if dialect == "sqlite" else _postgresql_ddl(row["tables"])
        for row in read("spider/schemas.jsonl")
    }
    return [
        (await language(dialect, ddl[row["db_id"]]), _in_dialect(dialect, row["query"]))
        for row in read("spider/dev.jsonl")
    ]


def _postgresql_ddl(tables: dict[str, list[str]]) -> str:
    def columns(table: str) -> str:
        return ", ".join(f'"{column}" text' for column in tables[table])

    return "".join(f'create table "{table}" ({columns(table)});' for table in tables).lower()


def _in_dialect(dialect: str, query: str) -> str:
    """Spider writes strings in double quotes, which only SQLite takes."""
    return query if dialect == "sqlite" else query.replace('"', "'")


async def _report_acceptance(title: str, cases: Sequence[tuple[Language, str]]) -> None:
    masked = sum(in_grammar(language, text) for language, text in cases)
    checked = sum([await language.check(text, final=True) is None for language, text in cases])
    print(f"| {title} | {len(cases)} | {masked} | {checked} |", flush=True)


def _report_cost(title: str, language: Language, texts: Sequence[str], tokenizer: Any) -> None:
    info = xgr.TokenizerInfo.from_huggingface(tokenizer)
    vocabulary = Vocabulary(info, tokenizer.all_special_ids)
    shapes(vocabulary)  # A server does this as it starts.
    encoded = [tokenizer.encode(text) for text in texts]
    whole, stand_ins = (_cost(language, vocabulary, encoded, each) for each in (False, True))
    cells = (f"{one:.2f}, {other:.2f}" for one, other in zip(whole, stand_ins, strict=True))
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def _cost(
    language: Language, vocabulary: Vocabulary, texts: list[list[int]], by_stand_ins: bool
) -> tuple[float, ...]:
    """Return the seconds to compile, and the mean and p99 of a mask's milliseconds."""
    spec = Spec("grammar", language.ebnf, tracked=False, ours=True)
    program = Builder(vocabulary).build(spec).program
    if not by_stand_ins:
        plain = replace(msgspec.msgpack.decode(program, type=Program), words=[])
        program = msgspec.msgpack.encode(plain)
    started = time.process_time()
    masker = Masker.precompiled(program, vocabulary)
    seconds, milliseconds = time.process_time() - started, []
    for tokens in texts:
        matcher = Matcher(masker)
        for count, token in enumerate(tokens):
            started = time.thread_time()
            mask = masker.mask(None, matcher, tokens[:count], [])
            milliseconds.append((time.thread_time() - started) * 1000)
            if not mask.allows(token):
                raise SystemExit(f"The mask blocks a token of {vocabulary.text(tokens)!r}")
    return seconds, float(np.mean(milliseconds)), float(np.percentile(milliseconds, 99))


async def main() -> None:
    from transformers import AutoTokenizer  # Slow, and the tests import this module.

    if not DATA.is_dir():
        raise SystemExit(f"The evaluation data is not at {DATA}.")
    python, dialects = await language("python"), ("sqlite", "postgresql")
    gold = {dialect: await spider(dialect) for dialect in dialects}
    train = [row["query"] for row in read("spider/train_sql.jsonl")]

    print("| Corpus | Texts | Grammar accepts | Checker accepts |\n|---|---|---|---|")
    for dialect in dialects:
        plain = await language(dialect)
        await _report_acceptance(f"Spider dev, {dialect}, with DDL", gold[dialect])
        cases = [(plain, _in_dialect(dialect, query)) for query in train]
        await _report_acceptance(f"Spider train, {dialect}", cases)
    await _report_acceptance("HumanEval", [(python, text) for text in humaneval()])
    await _report_acceptance("Standard library", [(python, text) for text in standard_library(4)])

    print("\nEach pair is with the whole vocabulary, and then with stand-ins.")
    print("\n| Grammar | Compile, s | Mask mean, ms | Mask p99, ms |\n|---|---|---|---|")
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    timed = [row["db_id"] == TIMED_DATABASE for row in read("spider/dev.jsonl")]
    for dialect in dialects:
        cases = [case for case, wanted in zip(gold[dialect], timed, strict=True) if wanted]
        queries = list(dict.fromkeys(query for _, query in cases))
        _report_cost(dialect, await language(dialect), queries, tokenizer)
        _report_cost(f"{dialect}, with DDL", cases[0][0], queries, tokenizer)
    _report_cost("python", python, humaneval(), tokenizer)


if __name__ == "__main__":
    asyncio.run(main())
