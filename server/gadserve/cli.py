"""The `gad` command."""

import argparse
import sys
from pathlib import Path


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
    compare = commands.add_parser("compare", help="Show where masking and alignment part.")
    compare.add_argument("request", type=Path, help="A chat request, as JSON.")
    compare.add_argument("--url", default="http://localhost:8000", help="Default: %(default)s")
    compare.add_argument("--api-key", help="Default: VLLM_API_KEY")
    compare.add_argument(
        "--draws", type=int, default=32, help="For each side. Default: %(default)s"
    )
    return parser


def main() -> None:
    # Each command imports only what it needs: vLLM alone takes many seconds.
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
        if args.command == "lint":
            from gadserve.commands.lint import lint

            sys.exit(lint(args.file, args.accept, args.reject, args.context, args.config))
        from gadserve.commands.compare import compare

        compare(args.request, args.url, args.api_key, args.draws)
    except (OSError, ValueError) as fault:
        sys.exit(f"gad {args.command}: {fault}")


if __name__ == "__main__":
    main()
