"""The `gad` command."""

import argparse
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

_URL = "http://localhost:8000"


def _between(
    kind: Callable[[str], float], low: float, high: float = math.inf
) -> Callable[[str], Any]:
    def number(text: str) -> float:
        if not low <= (value := kind(text)) <= high:
            raise argparse.ArgumentTypeError(
                f"give {low} or more" if high == math.inf else f"give {low} to {high}"
            )
        return value

    return number


def _add_remote_command(commands: Any, name: str, text: str, file: str) -> Callable[..., Any]:
    """Add a command that sends a file to a server. Return the function that adds its options."""
    add: Callable[..., Any] = commands.add_parser(name, help=text, description=text).add_argument
    add("file", type=Path, help=file)
    add("--url", action="append", help=f"Give it once for each replica. Default: {_URL}")
    add("--api-key", help="Default: VLLM_API_KEY")
    for flag, kind, least, default, meaning in (
        ("--concurrency", int, 1, 64, "Requests in flight"),
        (
            "--patience",
            float,
            0,
            120,
            "Seconds for which a 429, a 503 or no response is tried again",
        ),
        ("--timeout", float, 1, 3600, "Seconds for one try"),
    ):
        add(
            flag,
            type=_between(kind, least),
            default=default,
            metavar="N",
            help=f"{meaning}. Default: {default}",
        )
    return add


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gad", description="Structured output you can trust.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("serve", help="Serve a model. Takes every flag of `vllm serve`.")
    lint = commands.add_parser("lint", help="Sort and test a schema or grammar. Needs no model.")
    lint.add_argument(
        "file", type=Path, help="A schema, response format, tool, request, batch or grammar."
    )
    for name in ("accept", "reject"):
        text = f"A document that the constraint must {name}."
        lint.add_argument(
            f"--{name}", type=Path, action="append", default=[], metavar="F", help=text
        )
    lint.add_argument("--context", type=Path, metavar="F", help="JSON: the `context` for checks.")
    lint.add_argument("--config", metavar="F", help="The file of lookups and databases.")
    add = _add_remote_command(
        commands, "compare", "Show where masking and alignment part.", "A chat request, as JSON."
    )
    add("--draws", type=_between(int, 1), default=32, help="For each side. Default: %(default)s")
    add = _add_remote_command(
        commands,
        "eval",
        "Measure accuracy on your own labelled requests.",
        "OpenAI's batch format, with an `expected` value on each line.",
    )
    add("--html", type=Path, metavar="FILE", help="Write the report as a page too.")
    add(
        "--precision",
        type=_between(float, 0, 1),
        default=0.95,
        metavar="P",
        help="To find a confidence threshold for. Default: %(default)s",
    )
    add("--limit", type=_between(int, 1), metavar="N", help="Take only the first lines.")
    add("--any-order", action="store_true", help="The items of a list may come in any order.")
    add = _add_remote_command(
        commands,
        "batch",
        "Run a file of requests. Run again, it goes on where it stopped.",
        "OpenAI's batch format.",
    )
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="OpenAI's batch output.")
    return parser


def _run(args: argparse.Namespace) -> int:
    """Each command imports only what it needs."""
    if args.command == "lint":
        from gadserve.commands.lint import lint

        return lint(args.file, args.accept, args.reject, args.context, args.config)
    from gadserve.commands.remote import Target

    target = Target(args.url or [_URL], args.api_key, args.concurrency, args.patience, args.timeout)
    if args.command == "batch":
        from gadserve.commands.batch.run import batch

        return batch(args.file, args.output, target)
    if args.command == "eval":
        from gadserve.commands.evaluation.run import Settings, evaluate

        evaluate(args.file, target, Settings(args.html, args.precision, args.limit, args.any_order))
    else:
        from gadserve.commands.compare import compare

        compare(args.file, target, args.draws)
    return 0


def main() -> None:
    if sys.argv[1:2] == ["serve"]:
        try:
            from gadserve.integration.launch import serve
        except ModuleNotFoundError as missing:
            if missing.name != "vllm":
                raise
            sys.exit("gad serve: vLLM is not installed. Install gadserve[gpu] or gadserve[cpu].")
        return serve(sys.argv[2:])
    args = _parser().parse_args()
    try:
        sys.exit(_run(args))
    except KeyboardInterrupt:
        sys.exit(130)
    except (OSError, ValueError) as fault:
        sys.exit(f"gad {args.command}: {fault}")


if __name__ == "__main__":
    main()
