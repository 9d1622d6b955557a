"""The batched step against plain arithmetic, on the CPU and in the kernels."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from gadserve.sampler.rows import Row, Shaping

from tests.support.sampler_cases import CHECKS, cases, check, ints, step


@pytest.mark.parametrize("shaped", [False, True])
@pytest.mark.parametrize("seed", [0, 2, 4])
def test_each_row_is_the_inverse_cdf_of_its_weights(seed, shaped):
    check(*cases(seed, shaped=shaped))


def outcomes(probabilities, *masks, **fields):
    rows = [Row(0, 1, uniform, **fields) for uniform in np.linspace(0.01, 0.99, 50)]
    logits = torch.tensor(probabilities).log().expand(50, -1).contiguous()
    return {
        int(token): (np.exp(logp), np.exp(kept))
        for token, logp, _, kept, *_ in step(logits, np.array(masks), rows)
    }


@pytest.mark.parametrize("shaping", [Shaping(top_k=2), Shaping(top_p=0.7), Shaping(min_p=0.6)])
def test_truncation_is_among_the_allowed_and_loses_no_mass(shaping):
    found = outcomes([0.4, 0.3, 0.2, 0.1], [False, True, True, True], shaping=shaping)
    assert found == {1: pytest.approx((0.36, 0.6)), 2: pytest.approx((0.24, 0.6))}


def test_penalties_define_the_model_and_repetition_applies_once():
    shaping = Shaping(repetition=2, presence=0.5, frequency=0.25)
    fields = {"shaping": shaping, "seen": ints([2, 1]), "counts": ints([2, 2]), "prompt": 1}
    found = outcomes([0.25] * 4, [True] * 4, [True, True, False, False], **fields)
    weights = np.array([0.25**2, 0.25**2 / np.e, 0.25**2 / np.e, 0.25])
    assert [found[token][0] for token in range(4)] == pytest.approx(weights / weights.sum())


@pytest.mark.parametrize("each", CHECKS)
def test_the_cpu_path(each):
    each()


def test_the_kernels_under_the_interpreter():
    env = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-m", "tests.support.sampler_cases"], env=env, check=True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("each", CHECKS)
def test_the_kernels_on_a_gpu(each):
    each(fused=True, device="cuda")
