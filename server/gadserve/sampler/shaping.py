"""Penalties, top-k, top-p and min-p. They come before the draw, so that they bend no weight."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gadserve.sampler.rows import Row, Shaping
from gadserve.sampler.transfer import to_device


def shape(
    logits_BV: Tensor, sources: Sequence[int], rows: Sequence[Row], pool_PW: Tensor
) -> Tensor:
    """Return the logits of each row under its own settings."""
    device = logits_BV.device
    logits_RV = logits_BV[to_device(np.array(sources), device)].float()
    settings = np.array([row.shaping or Shaping() for row in rows], np.float32)
    if any(row.seen for row in rows):
        _penalise(logits_RV, rows, settings)
    if cut := [
        i for i, r in enumerate(rows) if r.shaping and r.shaping.truncates and r.temperature
    ]:
        index_C = to_device(np.array(cut), device)
        masks_CW = pool_PW[to_device(np.array([rows[i].mask for i in cut]), device)]
        temperatures = np.array([[rows[i].temperature] for i in cut], np.float32)
        settings_C4 = to_device(np.hstack([settings[cut, :3], temperatures]), device)
        logits_RV[index_C] = _truncate(logits_RV[index_C], masks_CW, settings_C4)
    return logits_RV


def _penalise(logits_RV: Tensor, rows: Sequence[Row], settings: NDArray[np.float32]) -> None:
    owners = np.repeat(np.arange(len(rows)), [len(row.seen) // 4 for row in rows])
    tokens = np.frombuffer(b"".join(row.seen for row in rows), np.int32)
    counts = np.frombuffer(b"".join(row.counts for row in rows), np.int32)
    repetition, presence, frequency = settings[owners, 3:].T
    terms = np.stack([repetition, presence * (counts > 0) + frequency * counts]).astype(np.float32)
    scale_N, shift_N = to_device(terms, logits_RV.device)
    flat_N = to_device(owners * logits_RV.shape[1] + tokens, logits_RV.device)
    x_N = logits_RV.view(-1)[flat_N]
    logits_RV.view(-1)[flat_N] = torch.where(x_N > 0, x_N / scale_N, x_N * scale_N) - shift_N


def _truncate(logits_CV: Tensor, masks_CW: Tensor, settings_C4: Tensor) -> Tensor:
    """Cut the tail among the allowed tokens. Its mass goes to the others: it is no loss."""
    top_k, top_p, min_p, temperature = settings_C4.T.unsqueeze(-1)
    vocabulary = logits_CV.shape[1]
    bit_32 = torch.arange(32, device=logits_CV.device, dtype=torch.int32)
    allowed_CV = (masks_CW.unsqueeze(-1) >> bit_32 & 1).flatten(1)[:, :vocabulary].bool()
    x_CV = logits_CV.masked_fill(~allowed_CV, -math.inf) / temperature
    if x_CV.is_cpu:  # numpy sorts with vector instructions, some thirty times faster.
        sorted_CV = torch.from_numpy(-np.sort(-x_CV.numpy()))
    else:
        sorted_CV = x_CV.sort(descending=True).values
    p_CV = sorted_CV.softmax(-1)
    rank_V = torch.arange(vocabulary, device=x_CV.device)
    q_CV = p_CV * ((p_CV >= min_p * p_CV[:, :1]) & ((rank_V < top_k) | (top_k <= 0)))
    before_CV = q_CV.cumsum(-1) - q_CV
    stays_CV = (q_CV > 0) & ((before_CV < top_p * q_CV.sum(-1, keepdim=True)) | (top_p >= 1))
    floor_C1 = sorted_CV.gather(1, (stays_CV.sum(-1, keepdim=True) - 1).clamp(min=0))
    gain_C1 = -(p_CV * (sorted_CV >= floor_C1)).sum(-1, keepdim=True).log() * temperature
    raised_CV = (logits_CV + gain_C1).masked_fill(x_CV < floor_C1, -math.inf)
    return torch.where(allowed_CV, raised_CV, logits_CV)
