"""The features of vLLM under which our draws would be wrong. Each stops the start."""

from argparse import Namespace
from typing import Any

_ADAPTIVE = (
    "Adaptive verification decides on the device which logits belong to which request, so a draw "
    "could read another request's. Remove enable_adaptive_verification from --speculative-config."
)
_SHARDED = (
    "Batch-sharded sampling gives each rank a part of the batch, and gadserve draws on whole "
    "batches. Remove --enable-batch-sharded-sampling."
)
_DIFFUSION = (
    "A diffusion model writes many positions at once, and a grammar needs them from left to "
    "right. Serve it with vllm serve."
)


def refuse_flags(args: Namespace) -> None:
    """Refuse what the flags show, before any weights load."""
    speculative = {k.replace("-", "_"): v for k, v in (args.speculative_config or {}).items()}
    _refuse(
        adaptive=speculative.get("enable_adaptive_verification"),
        sharded=args.enable_batch_sharded_sampling,
        diffusion=args.diffusion_config,
    )


def refuse_config(config: Any) -> None:
    """Refuse what a model's own files have turned on."""
    _refuse(
        adaptive=getattr(config.speculative_config, "enable_adaptive_verification", False),
        sharded=config.parallel_config.enable_batch_sharded_sampling,
        diffusion=config.model_config.is_diffusion,
    )


def _refuse(adaptive: object, sharded: object, diffusion: object) -> None:
    for is_on, reason in ((adaptive, _ADAPTIVE), (sharded, _SHARDED), (diffusion, _DIFFUSION)):
        if is_on:
            raise ValueError(reason)
