"""The sampler step alone: `python -m loadtest.sampler`. It uses a GPU if there is one.

It needs torch, Triton and numpy, and XGrammar for the baseline: a copy of the step's masks,
XGrammar's mask kernel and two `logsumexp`. The baseline draws no token; ours does.
On a GPU it also proves that our step never waits for the device.
"""

import argparse
import time
from collections.abc import Callable
from itertools import product
from statistics import median

import numpy as np
import torch
from gadserve.sampler.core import Sampler
from gadserve.sampler.rows import Row, Upload

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SHARES = {"text": 0.98, "structure": 0.002}  # Of the vocabulary, that a mask allows.


def seconds(work: Callable[[], object]) -> float:
    times, deadline = list[float](), time.perf_counter() + 0.3
    work()
    while len(times) < 3 or time.perf_counter() < deadline:
        began = time.perf_counter()
        work()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return median(times)


def measure(batch: int, vocabulary: int, kind: str) -> tuple[float, float]:
    from xgrammar import apply_token_bitmask_inplace

    rng = np.random.default_rng(0)
    masks_PW = np.packbits(rng.random((8, vocabulary)) < SHARES[kind], 1, "little").view(np.int32)
    logits_BV = torch.randn(batch, vocabulary, device=DEVICE) * 3
    sampler = Sampler(len(masks_PW), vocabulary, DEVICE, fused=DEVICE.type == "cuda")
    sampler.upload([Upload(place, mask.tobytes()) for place, mask in enumerate(masks_PW)])
    rows = [Row(index % len(masks_PW), 0.7, rng.random()) for index in range(batch)]
    host_BW = torch.from_numpy(masks_PW[[row.mask for row in rows]])
    host_BW = host_BW.pin_memory() if DEVICE.type == "cuda" else host_BW

    def ours() -> None:
        sampler.step(logits_BV, range(batch), rows)

    def baseline() -> None:
        x_BV = logits_BV / 0.7
        norm_B = x_BV.logsumexp(-1)
        apply_token_bitmask_inplace(x_BV, host_BW.to(DEVICE, non_blocking=True))
        x_BV.logsumexp(-1).sub_(norm_B)

    result = seconds(ours), seconds(baseline)
    if DEVICE.type == "cuda":
        torch.cuda.set_sync_debug_mode("error")
        ours()
        torch.cuda.set_sync_debug_mode("default")
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32, 256, 512])
    parser.add_argument("--vocabularies", type=int, nargs="+", default=[49152, 128256, 151936])
    args = parser.parse_args()
    print(f"On {torch.cuda.get_device_name() if DEVICE.type == 'cuda' else 'the CPU'}.\n")
    print("| Vocabulary | Batch | Mask | Ours, ms | Baseline, ms | Times as fast | GB/s |")
    print("| --- " * 7 + "|")
    for vocabulary, batch, kind in product(args.vocabularies, args.batches, SHARES):
        ours, baseline = measure(batch, vocabulary, kind)
        figures = f"{ours * 1e3:.2f} | {baseline * 1e3:.2f} | {baseline / ours:.1f}"
        bandwidth = batch * vocabulary * 4e-9 / ours
        print(f"| {vocabulary} | {batch} | {kind} | {figures} | {bandwidth:.0f} |")


if __name__ == "__main__":
    main()
