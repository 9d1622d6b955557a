"""`gad serve`: vLLM's own `serve` command, with our scheduler, sampler and gateway plugged in."""

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from importlib.metadata import entry_points
from typing import get_args

from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.logger import configure_logging_from_args
from vllm.utils.argparse_utils import FlexibleArgumentParser

from gadserve import limits
from gadserve.answer.failure_log import FailureLog
from gadserve.checks import custom
from gadserve.config import load_config
from gadserve.integration import hooks
from gadserve.integration.api.plugin import Plugin
from gadserve.integration.defaults import DEFAULT_MODEL, default_env, default_flags
from gadserve.integration.unsupported import refuse_flags
from gadserve.integration.wire import HOSTS, OWN_EXTENSION, OWN_SCHEDULER
from gadserve.judging.opening import DEFAULT_JUDGE
from gadserve.request.options import Defaults, OnBadCall

# vLLM loads these only when they are named, so naming the rest must not turn them on.
_OPT_IN_GROUP, _OPT_IN_PLUGIN = "vllm.endpoint_plugins", "lora_hf_hub_resolver"
_DRAIN_SECONDS = "30"  # With vLLM's 0, SIGTERM ends the engine under the searches that still run.


def _scratchpad(text: str) -> int | str:
    if text != "auto" and not (text.isdecimal() and int(text) <= limits.SCRATCHPAD):
        raise ArgumentTypeError(f"give auto, or 0 to {limits.SCRATCHPAD} tokens")
    return text if text == "auto" else int(text)


def _add_flags(parser: ArgumentParser) -> None:
    group, usual = parser.add_argument_group("gadserve"), Defaults()
    group.add_argument("--gad-config", metavar="FILE", help="TOML file of lookups and databases.")
    group.add_argument(
        "--gad-observe", action="store_true", help="Change no answer: only count and report."
    )
    group.add_argument("--gad-no-drafts", action="store_true", help="Take one token a step.")
    group.add_argument(
        "--gad-on-bad-call",
        choices=get_args(OnBadCall),
        default=usual.on_bad_call,
        help="Whether a refused tool call is a 422, or goes back to the model as an error result.",
    )
    group.add_argument(
        "--gad-judge",
        nargs="?",
        const=DEFAULT_JUDGE,
        metavar="MODEL_OR_URL",
        help=f"The judge of `supported` and of synonyms. Alone: {DEFAULT_JUDGE}.",
    )
    group.add_argument(
        "--gad-scratchpad",
        type=_scratchpad,
        default=usual.scratchpad,
        metavar="N_OR_auto",
        help="Tokens of free reasoning before the answer, where a request does not say.",
    )
    group.add_argument(
        "--gad-describe",
        action="store_true",
        help="Show the model its constraint and context, where a request does not say.",
    )
    group.add_argument(
        "--gad-failure-log",
        metavar="FILE",
        help="Append failed and overruled candidates here, as JSON Lines. They hold users' text.",
    )
    group.add_argument(
        "--gad-hosts",
        type=int,
        metavar="N",
        help="Processes for each engine's masks. Default: half the cores, up to 8, or 0 on a CPU.",
    )
    for name, text in (
        ("retries", "Regenerations after a failed check, where a request does not say."),
        ("max_retries", "The most that a request may ask for."),
        ("budget", "Extra tokens that a search may spend, where a request does not say."),
        ("max_budget", "The most extra tokens that one request may spend, over all its draws."),
    ):
        flag = "--gad-" + name.replace("_", "-")
        group.add_argument(flag, type=int, metavar="N", default=getattr(usual, name), help=text)


def parse(argv: list[str]) -> Namespace:
    parser = FlexibleArgumentParser(prog="gad")
    serve = ServeSubcommand().subparser_init(parser.add_subparsers(dest="subparser"))
    serve.usage, serve.description = (
        "gad serve [MODEL] [options]",
        f"Default model: {DEFAULT_MODEL}.",
    )
    _add_flags(serve)
    serve.set_defaults(model=DEFAULT_MODEL)
    given, plain = parser.parse_args(["serve", *argv]), vars(parser.parse_args(["serve"]))
    flags = [*default_flags(given.model_tag or given.model), "--shutdown-timeout", _DRAIN_SECONDS]
    if not given.gad_observe:
        flags += ["--tool-strict-level", "parameter"]
    ours = vars(parser.parse_args(["serve", *flags]))
    serve.set_defaults(**{name: value for name, value in ours.items() if value != plain[name]})
    args: Namespace = parser.parse_args(["serve", *argv])
    try:
        load_config(args.gad_config)
        if args.gad_failure_log:
            FailureLog(args.gad_failure_log)
        numbers = (
            args.gad_retries,
            args.gad_max_retries,
            args.gad_budget,
            args.gad_max_budget or 0,
            args.gad_hosts or 0,
        )
        if min(numbers) < 0:
            raise ValueError("The numbers of the --gad flags must not be negative.")
        if not args.gad_observe:
            refuse_flags(args)
    except (ValueError, OSError) as fault:
        parser.exit(2, f"gad serve: {fault}\n")
    return args


def allow_our_plugin() -> None:
    installed = entry_points()
    if Plugin.name not in installed.select(group=_OPT_IN_GROUP).names:
        raise SystemExit("gad serve: vLLM cannot find the gateway. Install the gadserve package.")
    groups = (
        group for group in installed.groups if group.startswith("vllm.") and group != _OPT_IN_GROUP
    )
    usual = {name for group in groups for name in installed.select(group=group).names}
    listed = os.environ.get("VLLM_PLUGINS", ",".join(sorted(usual - {_OPT_IN_PLUGIN})))
    os.environ["VLLM_PLUGINS"] = f"{listed},{Plugin.name}".lstrip(",")


def plug_in(args: Namespace) -> None:
    """Name our scheduler and worker extension, which extend the operator's own."""
    os.environ[OWN_SCHEDULER] = args.scheduler_cls or ""
    os.environ[OWN_EXTENSION] = args.worker_extension_cls or ""
    os.environ[HOSTS] = "" if args.gad_hosts is None else str(args.gad_hosts)
    args.scheduler_cls = "gadserve.integration.scheduler.rollouts.Scheduler"
    args.worker_extension_cls = "gadserve.integration.worker.extension.Extension"


def serve(argv: list[str]) -> None:
    try:
        hooks.require_release()
    except hooks.UnsupportedVllm as fault:
        raise SystemExit(f"gad serve: {fault}") from None
    allow_our_plugin()
    if os.environ.setdefault("VLLM_USE_RUST_FRONTEND", "0") != "0":
        raise SystemExit(
            "gad serve: the gateway needs vLLM's Python frontend. Unset VLLM_USE_RUST_FRONTEND."
        )
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    args = parse(argv)
    if args.grpc:
        raise SystemExit(
            "gad serve: --grpc has no gateway, so nothing would be checked. Use vllm serve."
        )
    sized = args.kv_cache_memory_bytes or any("memory-utilization" in flag for flag in argv)
    for name, value in default_env().items():
        if not (sized and "KVCACHE" in name):
            os.environ.setdefault(name, value)
    custom.installed()  # A broken entry point should stop the start, not a request.
    if not args.gad_observe:
        plug_in(args)
    configure_logging_from_args(args)
    command = ServeSubcommand()
    command.validate(args)
    command.cmd(args)
