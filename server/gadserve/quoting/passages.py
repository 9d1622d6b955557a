"""The passages in which a loose quote is looked for."""

from collections.abc import Mapping
from functools import cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from gadserve.text.boundaries import within_words
from gadserve.text.folding import Folded


class Passages(dict[str, str]):
    """Texts by id. They are prepared as one `text`, in which a NUL follows each."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        super().__init__(texts)
        self.text = "\0".join([*self.values(), ""])
        edges = accumulate((len(text) + 1 for text in self.values()), initial=0)
        self.ranges = {
            name: (start, start + len(text))
            for (name, text), start in zip(self.items(), edges, strict=False)
        }

    @cached_property
    def within_words(self) -> NDArray[np.bool_]:
        return within_words(self.text)

    @cached_property
    def folded(self) -> Folded:
        return Folded(self.text)

    @cached_property
    def folded_ranges(self) -> dict[str, tuple[int, int]]:
        edges = np.array(list(self.ranges.values()), np.int32)
        found = np.searchsorted(self.folded.starts, edges).tolist()
        return {name: (start, end) for name, (start, end) in zip(self, found, strict=True)}
