"""vLLM's engine core as it runs on a GPU, stock or with our scheduler, over a simulated device."""

import os
from typing import Any
from unittest.mock import patch

import torch
from vllm.config import VllmConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.envs import disable_envs_cache
from vllm.v1.core.single_type_kv_cache_manager import register_all_kvcache_specs
from vllm.v1.engine.core import EngineCore
from vllm.v1.kv_cache_interface import FullAttentionSpec, KVCacheConfig, KVCacheGroupSpec

from loadtest.pace.account import Account
from loadtest.pace.clock import Compilers, Helpers
from loadtest.pace.device import Device
from loadtest.pace.hosts import Processes
from loadtest.pace.loads import MODEL

_BLOCK_SIZE, _BLOCKS = 16, 28_000  # What an H100 has left for an 8B model.


def gpu_config(ours: bool) -> VllmConfig:
    """Only the model's tokenizer and its configuration are read."""
    disable_envs_cache()
    os.environ["VLLM_USE_V2_MODEL_RUNNER"] = "0"  # The CPU build would refuse it.
    scheduler = "gadserve.integration.scheduler.rollouts.Scheduler" if ours else None
    config = EngineArgs(
        MODEL,
        max_model_len=4096,
        max_num_seqs=1024,
        max_num_batched_tokens=8192,
        block_size=_BLOCK_SIZE,
        enable_prefix_caching=True,
        enforce_eager=True,
        scheduler_cls=scheduler,
    ).create_engine_config()
    os.environ["VLLM_USE_V2_MODEL_RUNNER"] = "1"
    config.scheduler_config.async_scheduling = True
    config.device_config.device_type = "cuda"
    config.cache_config.num_gpu_blocks = _BLOCKS
    return config


class SimulatedCore(EngineCore):
    model_executor: Any

    def __init__(self, ours: bool) -> None:
        self.hosts = Processes()
        with patch("gadserve.integration.scheduler.rollouts.open_channels", self.hosts.open):
            super().__init__(gpu_config(ours), Device, log_stats=True)  # type: ignore[arg-type]
        self.device: Device = self.model_executor
        clock, manager = self.device.clock, self.structured_output_manager
        scheduler: Any = self.scheduler
        self.account, self.hosts.engine = Account(clock), clock
        if ours:
            self.compilers = self.hosts.compilers
            scheduler._drafting.costs.clock = lambda: clock.now
            self.device.runner.install()
        else:
            self.compilers = Compilers(clock, _grammar_of)
            manager.executor = self.compilers  # type: ignore[assignment]
            manager.executor_for_fillmask = Helpers(clock)  # type: ignore[assignment]

    def _initialize_kv_caches(self, vllm_config: VllmConfig) -> KVCacheConfig:
        register_all_kvcache_specs(vllm_config)
        spec = FullAttentionSpec(
            block_size=_BLOCK_SIZE, num_kv_heads=8, head_size=128, dtype=torch.bfloat16
        )
        return KVCacheConfig(_BLOCKS, [], [KVCacheGroupSpec(["attention"], spec)])


def _grammar_of(request: Any) -> Any:
    return request.structured_output_request.structured_output_key
