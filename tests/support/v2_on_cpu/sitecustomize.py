"""Let vLLM's V2 model runner run on a CPU, under Triton's interpreter. For tests only."""

import os
from types import SimpleNamespace

if os.environ.get("TRITON_INTERPRET") == "1":
    import triton.backends

    # vLLM's CPU build uses Triton only if it lists a backend of this name.
    inactive = SimpleNamespace(is_active=lambda: False)
    triton.backends.backends["cpu"] = SimpleNamespace(driver=inactive, compiler=None)

if os.environ.get("TEST_ASYNC_SCHEDULING"):
    from vllm.platforms.cpu import CpuPlatform

    usual = CpuPlatform.check_and_update_config

    def as_on_a_gpu(config):
        usual(config)
        config.scheduler_config.async_scheduling = True

    CpuPlatform.check_and_update_config = staticmethod(as_on_a_gpu)
