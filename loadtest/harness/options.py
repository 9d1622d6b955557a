"""The command-line options that the benchmarks share."""

import argparse
import os
import shlex
from collections.abc import Collection
from pathlib import Path

from loadtest.harness.data import DATA
from loadtest.harness.results import RESULTS
from loadtest.harness.servers import MODEL


class _Help(argparse.RawDescriptionHelpFormatter, argparse.ArgumentDefaultsHelpFormatter):
    """Keep the module's docstring as written, and show defaults."""


def command(name: str, doc: str | None, *, resumes: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m loadtest.{name}", None, doc, formatter_class=_Help)
    add = parser.add_argument
    add("--data", type=Path, default=DATA, help="folder of the evaluation data")
    add("--out", type=Path, default=RESULTS / f"{name}.jsonl", help="results are appended here")
    if resumes:
        add("--redo", action="store_true", help="measure again what is already stored")
        add("--report", action="store_true", help="only print the stored results")
    parser.epilog = "For a server with an API key, set VLLM_API_KEY."
    return parser


def add_selection(parser: argparse.ArgumentParser, flag: str, names: Collection[str]) -> None:
    parser.add_argument(flag, nargs="+", choices=names, default=list(names), help="which to run")


def add_launch_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default=MODEL, help="for the servers that this command starts")
    parser.add_argument(
        "--flags", type=shlex.split, default=[], help="for those too: --flags='--max-num-seqs 32'"
    )


def api_key() -> str:
    return os.environ.get("VLLM_API_KEY", "none")


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number
