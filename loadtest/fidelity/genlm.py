"""genlm-control's sequential Monte Carlo, on the reference model's token tree."""

import math
from functools import cache
from typing import Any

from genlm.control import Potential, direct_token_sampler

from loadtest.fidelity.truth import Language, Prefix, TokenTree


@cache
def _tables(language: Language) -> Any:
    texts = {string[:size] for string in language.strings for size in range(len(string))}
    tokens = {token for text in texts for token in language.allowed(text)}
    return Potential.build_tables(sorted(tokens - {language.reference.end}))


class _Masked(Potential):  # type: ignore[misc]
    """The model's probability of each allowed token. What the mask loses becomes the weight."""

    def __init__(self, tree: TokenTree) -> None:
        tables = _tables(tree.language)
        super().__init__(tables.vocab_eos[:-1], tables=tables)
        self._tree, self.tokens = tree, 0

    async def prefix(self, context: list[int]) -> float:
        steps = [(await self._tree.after(tuple(context[:i])), t) for i, t in enumerate(context)]
        return sum(scores[token] for scores, token in steps)

    async def complete(self, context: list[int]) -> float:
        return await self.prefix([*context, self._tree.end])

    async def sparse_logw_next(self, context: list[int]) -> tuple[list[int], list[float], float]:
        self.tokens += 1
        scores = dict(await self._tree.after(tuple(context)))
        end = scores.pop(self._tree.end, -math.inf)
        return [self.lookup[token] for token in scores], list(scores.values()), end


async def particles(tree: TokenTree, count: int) -> tuple[list[Prefix], list[float], int]:
    """Return the final particles, their weights, and the tokens that all of them generated."""
    potential, longest = _Masked(tree), max(map(len, tree.language.strings)) + 2
    found = await direct_token_sampler(potential).smc(count, ess_threshold=0.5, max_tokens=longest)
    sequences = [(*context[:-1], tree.end) for context in found.contexts]
    return sequences, list(found.normalized_weights), potential.tokens
