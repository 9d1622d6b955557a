"""The settings that `gad serve` picks. The operator's own flags and variables come first."""

import os

import torch
from vllm.platforms import current_platform

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
_FEW_CORES = 4
# Small blocks that live long fence in the holes that tensors leave, so a CPU worker's heap keeps
# growing. They are the slivers that glibc keeps from aligning, and kernels for rare batch sizes.
_STEADY_HEAP = {
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0",
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "128",
}


def default_flags(model: str) -> list[str]:
    flags = []
    if "SmolLM2" in model:
        flags += ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
    if current_platform.is_cpu():
        # Compiling needs a C++ compiler and doubles the start-up.
        flags += ["--enforce-eager", "--block-size", "32", "--max-model-len", "auto"]
        if not torch.cpu._is_avx512_bf16_supported():
            flags += ["--dtype", "float32"]
    return flags


def default_env() -> dict[str, str]:
    if not current_platform.is_cpu():
        return {}
    reserved = {"VLLM_CPU_NUM_OF_RESERVED_CPU": "0"} if (os.cpu_count() or 1) <= _FEW_CORES else {}
    return {"VLLM_CPU_KVCACHE_SPACE": "3", **_STEADY_HEAP, **reserved}
