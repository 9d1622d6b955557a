"""The batched step against plain arithmetic, and the kernel against the CPU path."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import triton
from gadserve.sampler import kernel
from gadserve.sampler.rows import Drawn, Row, Shaping
from scipy.special import logsumexp
from triton.backends.compiler import GPUTarget

from tests.support.sampler_cases import cases, compare, step


@pytest.mark.parametrize("seed", [0, 2, 4])
def test_each_row_is_the_inverse_cdf_of_its_weights(seed):
    logits, masks, rows = cases(seed)
    for x, mask, row, result in zip(
        logits.double().numpy(), masks, rows, step(logits, masks, rows), strict=True
    ):
        drawn, logp = Drawn(*result), x / (row.temperature or 1)
        logp -= logsumexp(logp)
        values = np.full(len(x), float(row.default))
        values[np.frombuffer(row.tokens, np.int32)] = np.frombuffer(row.values, np.float32)
        weights = np.where(mask, logp + values, -np.inf)
        if weights.max() == -np.inf:
            assert drawn.logp == -np.inf
            continue
        cdf = np.exp(weights - logsumexp(weights)).cumsum()
        token = cdf.searchsorted(row.uniform) if row.temperature else weights.argmax()
        others = np.delete(weights, token)
        rest = logsumexp(others) if row.temperature else others.max()
        expected = (token, logp[token], logp.max(), logsumexp(logp[mask]), rest, logp.argmax())
        assert drawn[:6] == pytest.approx(expected, rel=1e-5, abs=1e-3)


def outcomes(probabilities, mask, **fields):
    rows = [Row(0, 1, uniform, **fields) for uniform in np.linspace(0.01, 0.99, 50)]
    logits = torch.tensor(probabilities).log().expand(50, -1).contiguous()
    return {
        int(token): (np.exp(logp), np.exp(kept))
        for token, logp, _, kept, *_ in step(logits, [np.array(mask)], rows)
    }


@pytest.mark.parametrize("shaping", [Shaping(top_k=2), Shaping(top_p=0.7), Shaping(min_p=0.6)])
def test_truncation_is_among_the_allowed_and_loses_no_mass(shaping):
    found = outcomes([0.4, 0.3, 0.2, 0.1], [False, True, True, True], shaping=shaping)
    assert found == {1: pytest.approx((0.36, 0.6)), 2: pytest.approx((0.24, 0.6))}


def test_penalties_define_the_model():
    seen, counts = (np.array(each, np.int32).tobytes() for each in ([0, 1], [0, 2]))
    shaping = Shaping(repetition=2, presence=0.5, frequency=0.25)
    found = outcomes([0.25, 0.25, 0.5], [True] * 3, shaping=shaping, seen=seen, counts=counts)
    weights = np.array([0.25**2, 0.25**2 / np.e, 0.5])
    assert [found[token][0] for token in range(3)] == pytest.approx(weights / weights.sum())


def test_the_kernel_equals_the_cpu_path_under_the_interpreter():
    env = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-m", "tests.support.sampler_cases"], env=env, check=True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_the_kernel_equals_the_cpu_path_on_a_gpu():
    compare("cuda")


@pytest.mark.parametrize("function", [kernel._sum_blocks, kernel._finish])
def test_the_kernel_compiles_for_sm_90(function):
    constants = {"BLOCK": kernel.BLOCK, "BLOCKS": 64}
    types = dict.fromkeys(function.arg_names, "*fp32") | dict.fromkeys(constants, "constexpr")
    types |= dict.fromkeys(("pool", "ints", "tokens"), "*i32")
    types |= dict.fromkeys(("stride", "words", "vocabulary"), "i32")
    source = triton.compiler.ASTSource(function, types, constants)
    compiled = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": 8})
    assert ".target sm_90" in compiled.asm["ptx"]
    assert compiled.asm["cubin"]
