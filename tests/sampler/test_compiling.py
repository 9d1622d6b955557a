"""The warm-up launches every variant of a kernel that serving does, and each compiles for sm_90."""

import pytest
import torch
import triton
from gadserve.sampler.columns import Columns
from gadserve.sampler.core import Sampler
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

from tests.support.sampler_cases import cases

TARGET = GPUTarget("cuda", 90, 32)


@pytest.fixture
def launches(monkeypatch):
    """In place of a launch, note what Triton would compile for its arguments."""
    backend, found = make_backend(TARGET), {}

    def run(kernel, *args, grid, warmup, **given):
        bind = create_function_from_signature(kernel.signature, kernel.params, backend)
        bound, special, options = bind(*args, **given)
        options, *source = kernel._pack_args(backend, given, bound, special, options)
        found[kernel.__name__, str(special), str(given)] = ASTSource(kernel, *source), vars(options)

    monkeypatch.setattr(JITFunction, "run", run)
    return found


def warmed(vocabulary, *dtypes):
    sampler = Sampler(4, vocabulary, torch.device("cpu"), fused=True)
    sampler.warm_up(dtypes)
    return sampler


@pytest.mark.parametrize(("vocabulary", "padded"), [(9001, 9024), (9008, 9024)])
def test_no_step_compiles_after_the_warm_up(launches, vocabulary, padded):
    sampler = warmed(vocabulary, torch.float32, torch.bfloat16)
    compiled = set(launches)
    for count in (1, 2, 16, 17):
        for shaped in (False, True):
            rows = cases(count, count, shaped)[2]
            for logits in (torch.empty(20, padded), torch.empty(20, vocabulary).bfloat16()[1:]):
                sampler.step(logits, range(count), Columns.of(rows))
    assert set(launches) == compiled


@pytest.mark.parametrize(
    ("vocabulary", "dtype"), [(151_936, torch.float32), (50_257, torch.bfloat16)]
)
def test_the_kernels_compile_for_sm_90(launches, vocabulary, dtype):
    warmed(vocabulary, dtype)
    assert {name for name, *_ in launches} == {"order_seen", "find_cuts", "sum_blocks", "finish"}
    for source, options in launches.values():
        compiled = triton.compile(source, TARGET, options)
        assert ".target sm_90" in compiled.asm["ptx"]
        assert compiled.asm["cubin"]
