"""The sampler takes its memory and compiles its kernels before vLLM sizes its cache.

vLLM charges to the model whatever the device has lost since before the weights were loaded, or
on a CPU the process's resident memory. So what we hold by then is taken from the cache.
"""

import logging
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from gadserve.integration.hooks import around, require
from gadserve.integration.wire import generates, uses_v2_runner
from gadserve.rollout.plan import pool_size
from gadserve.sampler.core import Sampler

logger = logging.getLogger("vllm.gadserve")


class Reserving:
    """A base of the worker. It comes after vLLM's classes, which never call on to it, and may
    share no name with them but special ones. That leaves `__new__` as the way in."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        new: Any = super().__new__
        worker = new(cls) if new is object.__new__ else new(cls, *args, **kwargs)
        require("worker", worker)
        around(worker, "determine_available_memory", partial(_reserve_first, worker))
        return worker


def _reserve_first(worker: Any, measure: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if generates(worker.vllm_config):
        sampler_of(worker.model_runner)
        logger.info("gadserve reserved its sampler before vLLM sized its cache.")
    return measure(*args, **kwargs)


def sampler_of(runner: Any) -> Sampler:
    """Return the runner's sampler. It is made now if vLLM never measured its memory."""
    if not hasattr(runner, "gadserve_sampler"):
        runner.gadserve_sampler = _warm_sampler(runner.vllm_config, runner.device)
    sampler: Sampler = runner.gadserve_sampler
    return sampler


def _warm_sampler(config: Any, device: torch.device) -> Sampler:
    fused = device.type == "cuda" or os.environ.get("TRITON_INTERPRET") == "1"
    capacity, model = pool_size(config.scheduler_config.max_num_seqs), config.model_config
    sampler = Sampler(capacity, model.get_vocab_size(), device, fused)
    if fused:
        # Logits processors get float32. V1's rows for drafts come straight from the model's head.
        heads = () if uses_v2_runner(config) else (model.dtype, model.head_dtype)
        sampler.warm_up({torch.float32, *heads})
    return sampler
