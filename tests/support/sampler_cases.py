"""Seeded rows for the sampler, of every kind. Run as a module, it compares kernel and CPU path."""

import numpy as np
import torch
from gadserve.sampler.core import Sampler, unpack
from gadserve.sampler.rows import WIDTH, Row, Shaping, Upload

VOCABULARY = 9001


def cases(seed, count=48):
    rng = np.random.default_rng(seed)
    logits = torch.from_numpy(rng.normal(0, 4, (count, VOCABULARY)).astype(np.float32))
    masks = [rng.random(VOCABULARY) < rng.choice([0, 0.001, 0.02, 0.5, 0.99]) for _ in range(count)]
    rows = []
    for index, mask in enumerate(masks):
        listed = rng.permutation(np.flatnonzero(mask))[: rng.choice([0, 3])]
        rows.append(
            Row(
                index,
                temperature=rng.choice([0, 0.05, 0.7, 1]),
                uniform=rng.random(),
                default=rng.choice([0, -2]),
                tokens=listed.astype(np.int32).tobytes(),
                values=rng.choice([-np.inf, -5, 0], len(listed)).astype(np.float32).tobytes(),
                shaping=Shaping(top_p=0.9) if seed % 2 and rng.random() < 0.3 else None,
            )
        )
    return logits, masks, rows


def step(logits, masks, rows, fused=False, device="cpu"):
    sampler = Sampler(len(masks), logits.shape[1], torch.device(device), fused)
    words = -(-logits.shape[1] // 32) * 4
    packed = (np.packbits(mask, bitorder="little").tobytes().ljust(words, b"\0") for mask in masks)
    sampler.upload([Upload(*each) for each in enumerate(packed)])
    result = sampler.step(logits.to(device), range(len(rows)), rows).cpu()
    return np.array([drawn[:WIDTH] for drawn in unpack(result, rows)])


def compare(device):
    for seed in range(2):
        ours, fused = step(*cases(seed)), step(*cases(seed), fused=True, device=device)
        alive = np.isfinite(ours[:, 1])
        assert (np.isfinite(fused[:, 1]) == alive).all()
        assert (fused[alive, 0] == ours[alive, 0]).all()
        np.testing.assert_allclose(fused[alive], ours[alive], rtol=1e-4, atol=1e-3)


if __name__ == "__main__":
    compare("cpu")
