"""The distinct masks that rows refer to, kept on the device."""

from collections.abc import Sequence

import numpy as np
import torch

from gadserve.sampler import cpu
from gadserve.sampler.rows import Upload
from gadserve.sampler.transfer import to_device


class Pool:
    """The kernels read `bits_PW`. Without them, each mask has its form for the CPU."""

    def __init__(self, capacity: int, vocabulary: int, device: torch.device, fused: bool) -> None:
        self._vocabulary, self._fused = vocabulary, fused
        words = -(-vocabulary // 32)
        self.bits_PW = torch.zeros((capacity * fused, words), dtype=torch.int32, device=device)
        self.forms: dict[int, cpu.MaskForm] = {}

    def upload(self, uploads: Sequence[Upload]) -> None:
        new = {upload.place: upload for upload in uploads}.values()
        if not self._fused:
            self.forms |= {each.place: self._form(each) for each in new}
            return
        if dense := [each for each in new if each.bits]:
            self._upload_bits(dense)
        if sparse := [each for each in new if not each.bits]:
            self._upload_tokens(sparse)

    def _form(self, upload: Upload) -> cpu.MaskForm:
        if upload.bits:
            return cpu.mask_form(upload.bits, self._vocabulary)
        return cpu.MaskForm(allowed=np.frombuffer(upload.tokens, np.int32).astype(np.intp))

    def _upload_bits(self, uploads: list[Upload]) -> None:
        places, bits, _ = zip(*uploads, strict=True)
        rows = np.frombuffer(b"".join(bits), np.int32).reshape(len(places), -1)
        device = self.bits_PW.device
        self.bits_PW[to_device(np.array(places), device)] = to_device(rows, device)

    def _upload_tokens(self, uploads: list[Upload]) -> None:
        places, _, lists = zip(*uploads, strict=True)
        tokens = np.frombuffer(b"".join(lists), np.int32)
        owners = np.repeat(places, [len(each) // 4 for each in lists])
        words = owners * self.bits_PW.shape[1] + tokens // 32
        packed = to_device(np.concatenate([places, words, 1 << tokens % 32]), self.bits_PW.device)
        place_U, word_N, bit_N = torch.split(packed, [len(places), len(tokens), len(tokens)])
        self.bits_PW.index_fill_(0, place_U, 0)
        self.bits_PW.view(-1).index_add_(0, word_N, bit_N.int())  # The tokens are distinct.
