"""Seeded rows for the sampler, of every kind, and what plain arithmetic makes of them.

Run as a module, it holds the kernels to the same, under Triton's interpreter.
"""

import sys

import numpy as np
import pytest
import torch
from gadserve.sampler.columns import Columns, unpack
from gadserve.sampler.core import Sampler
from gadserve.sampler.rows import WIDTH, Row, Shaping, Upload
from scipy.special import logsumexp, softmax

VOCABULARY = 9001
WIDE = 20_016  # Five blocks: more than the three logits that the kernel keeps of each lane.
SHAPINGS = [
    None,
    Shaping(top_k=1),
    Shaping(top_k=20, top_p=0.95),
    Shaping(top_p=0.9),
    Shaping(min_p=0.05),
    Shaping(top_k=50, top_p=0.8, min_p=0.01),
    Shaping(repetition=1.3),
    Shaping(presence=1.5, frequency=-0.2),
    Shaping(top_k=40, top_p=0.9, repetition=0.8, presence=0.5, frequency=0.25),
]


def ints(numbers):
    return np.array(numbers, np.int32).tobytes()


def cases(seed, count=48, shaped=False):
    """Each row has its own mask. The last two masks are prompts."""
    rng = np.random.default_rng(seed)
    logits = torch.from_numpy(rng.normal(0, 4, (count, VOCABULARY)).astype(np.float32))
    masks = [rng.random(VOCABULARY) < rng.choice([0, 0.001, 0.02, 0.5, 0.99]) for _ in range(count)]
    rows = []
    for index, mask in enumerate(masks):
        listed = rng.permutation(np.flatnonzero(mask))[: rng.choice([0, 3])]
        likely = logits[index].argsort(descending=True)[:400].numpy()
        row = Row(
            index,
            temperature=rng.choice([0, 0.05, 0.7, 1]),
            uniform=rng.random(),
            default=rng.choice([0, -2]),
            tokens=ints(listed),
            values=rng.choice([-np.inf, -5, 0], len(listed)).astype(np.float32).tobytes(),
            peek=ints(likely[: rng.choice([0, 2, 300])]),
        )
        if shaped:
            seen = rng.permutation(likely)[: rng.choice([0, 1, 70, 300])]
            row = row._replace(
                shaping=SHAPINGS[index % len(SHAPINGS)],
                seen=ints(seen),
                counts=ints(rng.integers(1, 5, len(seen))),
                prompt=rng.choice([-1, count, count + 1]),
            )
        rows.append(row)
    return logits, [*masks, *(rng.random(VOCABULARY) < share for share in (0.03, 0.4))], rows


def hard_cuts():
    """Floors that lie deep, among ties, or among tokens of one lane. Each row peeks at all."""
    rng = np.random.default_rng(0)
    flat, one_lane = rng.normal(0, 1, WIDE), rng.normal(0, 1, WIDE)
    one_lane[7::4096] = [9, 9.5, 8, 8.5, 10]
    tied, few = np.round(flat * 2) / 2, np.where(np.arange(WIDE) % 5000, -np.inf, flat)
    pairs = [
        (flat, Shaping(top_k=15_000, top_p=0.9)),
        (flat, Shaping(min_p=0.01)),
        (flat, Shaping(top_p=1e-60, top_k=10**30)),
        (one_lane, Shaping(top_k=4)),
        (one_lane, Shaping(top_p=0.55, presence=1)),
        (tied, Shaping(top_k=20, top_p=0.6)),
        (tied, Shaping(top_p=0.9)),
        (tied, Shaping(min_p=1)),
        (np.zeros(WIDE), Shaping(top_k=3, top_p=0.5)),
        (few, Shaping(top_k=20)),
    ]
    fields = {"seen": ints([4103]), "counts": ints([1]), "peek": ints(range(WIDE))}
    rows = [Row(0, 1, rng.random(), shaping=shaping, **fields) for _, shaping in pairs]
    logits = torch.from_numpy(np.array([x for x, _ in pairs], np.float32))
    return logits, [np.arange(WIDE) % 100 != 1], rows


def shaped_logits(x, masks, row):
    x, shaping, mask = x.copy(), row.shaping or Shaping(), masks[row.mask]
    counts = np.zeros(len(x))
    counts[np.frombuffer(row.seen, np.int32)] = np.frombuffer(row.counts, np.int32)
    repeated = (counts > 0) | (masks[row.prompt] if row.prompt >= 0 else False)
    x[repeated] *= np.where(x[repeated] > 0, 1 / shaping.repetition, shaping.repetition)
    x -= shaping.presence * (counts > 0) + shaping.frequency * counts
    if not (shaping.truncates and row.temperature and mask.any()):
        return x
    ranked = np.sort(x[mask])[::-1]
    p = softmax(ranked / row.temperature)
    q = p[p >= shaping.min_p * p[0]][: shaping.top_k or None]
    stay = (q.cumsum() - q < shaping.top_p * q.sum()).sum() if shaping.top_p < 1 else len(q)
    floor = ranked[stay - 1]
    gain = -np.log(p[ranked >= floor].sum()) * row.temperature
    return np.where(mask, np.where(x >= floor, x + gain, -np.inf), x)


def expected(x, mask, row):
    """Return the numbers of a `Drawn`, or None if no token can be drawn."""
    logp = x / (row.temperature or 1)
    logp -= logsumexp(logp)
    values = np.full(len(x), float(row.default))
    values[np.frombuffer(row.tokens, np.int32)] = np.frombuffer(row.values, np.float32)
    weights = np.where(mask, logp + values, -np.inf)
    if weights.max() == -np.inf:
        return None
    cdf = softmax(weights).cumsum()
    token = cdf.searchsorted(row.uniform) if row.temperature else weights.argmax()
    others = np.delete(weights, token)
    rest = logsumexp(others) if row.temperature else others.max()
    return token, logp[token], logp.max(), logsumexp(logp[mask]), rest, logp.argmax()


def upload_of(place, mask, sparse=False):
    if sparse:
        return Upload(place, tokens=ints(np.flatnonzero(mask)))
    bits = np.packbits(mask, bitorder="little").tobytes()
    return Upload(place, bits.ljust(-(-len(mask) // 32) * 4, b"\0"))


def step(logits, masks, rows, fused=False, device="cpu", sparse=False, sources=None):
    sampler = Sampler(len(masks), logits.shape[1], torch.device(device), fused)
    sampler.upload([upload_of(place, ~mask) for place, mask in enumerate(masks)])  # Stale ones.
    sampler.upload([upload_of(place, mask, sparse) for place, mask in enumerate(masks)])
    on_device = logits.to(device, copy=True)
    columns = Columns.of(rows)
    result = sampler.step(on_device, range(len(rows)) if sources is None else sources, columns)
    assert torch.equal(on_device.cpu(), logits)
    return unpack(result.cpu().numpy().tobytes(), columns.numbers()["peek"].tobytes())


def check(logits, masks, rows, **how):
    results = step(logits, masks, rows, **how)
    sources = how.get("sources", range(len(rows)))
    for source, row, drawn in zip(sources, rows, results, strict=True):
        x = shaped_logits(logits[source].double().numpy(), masks, row)
        peeked = x[np.frombuffer(row.peek, np.int32)]
        np.testing.assert_allclose(np.frombuffer(drawn.peeked, np.float32), peeked, atol=1e-4)
        if numbers := expected(x, masks[row.mask], row):
            assert drawn[:WIDTH] == pytest.approx(numbers, rel=1e-5, abs=1e-3), row[:4]
        else:
            assert drawn.logp == -np.inf


def check_plain(**how):
    check(*cases(0, 24), **how)


def check_shaped(**how):
    check(*cases(1, 27, shaped=True), **how)


def check_hard_cuts(**how):
    check(*hard_cuts(), **how)


def check_shared_half_precision_sources(**how):
    logits, masks, rows = cases(3, 9, shaped=True)
    check(logits.half(), masks, rows, sources=np.array([2, 2, 2, 0, 0, 8, 1, 1, 1]), **how)


def check_sparse_uploads(**how):
    logits = torch.from_numpy(np.random.default_rng(0).normal(0, 1, (4, 100)).astype(np.float32))
    lists = [[31], [], [0, 30, 31, 32, 63, 95, 99], range(100)]
    masks = [np.isin(np.arange(100), each) for each in lists]
    fields = {"shaping": Shaping(top_k=5, repetition=2), "peek": ints(range(100))}
    rows = [Row(place, 1, 0.6, prompt=3 - place, **fields) for place in range(4)]
    assert step(logits, masks, rows, sparse=True, **how) == step(logits, masks, rows, **how)
    check(logits, masks, rows, sparse=True, **how)


CHECKS = [
    check_plain,
    check_shaped,
    check_hard_cuts,
    check_shared_half_precision_sources,
    check_sparse_uploads,
]

if __name__ == "__main__":
    with np.errstate(all="ignore"):
        for each in CHECKS:
            print(each.__name__, file=sys.stderr)
            each(fused=True)
