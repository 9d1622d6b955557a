"""The sampler step alone: `python -m loadtest.sampler`. It uses a GPU if there is one.

It needs torch, Triton and numpy, and XGrammar for the baseline: a copy of the step's masks,
XGrammar's mask kernel and two `logsumexp`. The baseline draws no token; ours does.
It applies no top-k, top-p or penalty either. On a GPU this also proves that our step never waits
for the device, and reports the most memory that it takes beyond the sampler's own.
"""

import argparse
import time
from collections.abc import Callable
from itertools import product
from statistics import median

import numpy as np
import torch
from gadserve.sampler.columns import Columns
from gadserve.sampler.core import Sampler
from gadserve.sampler.rows import Row, Shaping, Upload

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SHARES = {"text": 0.98, "structure": 0.002}  # Of the vocabulary, that a mask allows.
SHAPINGS = {
    "none": None,
    "top-k": Shaping(top_k=20),
    "top-p": Shaping(top_p=0.9),
    "both": Shaping(top_k=20, top_p=0.95),
    "penalties": Shaping(repetition=1.1, presence=1.5),
}
SEEN = 200  # The distinct tokens of a penalised answer.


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


def extra_memory(work: Callable[[], object]) -> str:
    """In megabytes. It raises if the work waits for the device."""
    if DEVICE.type != "cuda":
        return "-"
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    torch.cuda.set_sync_debug_mode("error")
    work()
    torch.cuda.set_sync_debug_mode("default")
    return f"{(torch.cuda.max_memory_allocated() - before) / 1e6:.2f}"


def measure(batch: int, vocabulary: int, kind: str, name: str) -> tuple[float, float, str]:
    from xgrammar import apply_token_bitmask_inplace

    rng = np.random.default_rng(0)
    masks_PW = np.packbits(rng.random((8, vocabulary)) < SHARES[kind], 1, "little").view(np.int32)
    logits_BV = torch.randn(batch, vocabulary, device=DEVICE) * 3
    sampler = Sampler(
        max(batch, len(masks_PW) + 1), vocabulary, DEVICE, fused=DEVICE.type == "cuda"
    )
    sampler.upload([Upload(place, mask.tobytes()) for place, mask in enumerate(masks_PW)])
    row = Row(0, 0.7, 0, shaping=SHAPINGS[name])
    if row.shaping and row.shaping.penalises:
        tokens = rng.permutation(vocabulary).astype(np.int32)
        sampler.upload([Upload(len(masks_PW), tokens=np.sort(tokens[-2000:]).tobytes())])
        seen, counts = tokens[:SEEN].tobytes(), np.ones(SEEN, np.int32).tobytes()
        row = row._replace(seen=seen, counts=counts, prompt=len(masks_PW))
    rows = [row._replace(mask=i % len(masks_PW), uniform=rng.random()) for i in range(batch)]
    host_BW = torch.from_numpy(masks_PW[[row.mask for row in rows]])
    host_BW = host_BW.pin_memory() if DEVICE.type == "cuda" else host_BW

    columns, sources = Columns.of(rows), np.arange(batch)

    def ours() -> None:
        sampler.step(logits_BV, sources, columns)

    def baseline() -> None:
        x_BV = logits_BV / 0.7
        norm_B = x_BV.logsumexp(-1)
        apply_token_bitmask_inplace(x_BV, host_BW.to(DEVICE, non_blocking=True))
        x_BV.logsumexp(-1).sub_(norm_B)

    return seconds(ours), seconds(baseline), extra_memory(ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32, 256, 512])
    parser.add_argument("--vocabularies", type=int, nargs="+", default=[49152, 128256, 151936])
    parser.add_argument("--shapings", nargs="+", choices=SHAPINGS, default=list(SHAPINGS))
    args = parser.parse_args()
    print(f"On {torch.cuda.get_device_name() if DEVICE.type == 'cuda' else 'the CPU'}.\n")
    columns = "Ours, ms | Baseline, ms | Times as fast | GB/s | Extra MB"
    print(f"| Vocabulary | Batch | Mask | Shaping | {columns} |\n" + "| --- " * 9 + "|")
    cases = product(args.vocabularies, args.batches, SHARES, args.shapings)
    for vocabulary, batch, kind, name in cases:
        ours, baseline, extra = measure(batch, vocabulary, kind, name)
        figures = f"{ours * 1e3:.2f} | {baseline * 1e3:.2f} | {baseline / ours:.1f}"
        bandwidth = batch * vocabulary * 4e-9 / ours
        print(
            f"| {vocabulary} | {batch} | {kind} | {name} | {figures} | {bandwidth:.0f} | {extra} |"
        )


if __name__ == "__main__":
    main()
