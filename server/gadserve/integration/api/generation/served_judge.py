"""The served model as a judge: the odds of one token, yes or no."""

import asyncio
import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from vllm.sampling_params import RequestOutputKind, SamplingParams

from gadserve.errors import Unavailable
from gadserve.integration.api.generation.link import Link
from gadserve.judging.base import Pair

# Worked examples and no chat template: it suits base and reasoning models too.
_EXAMPLES = """\
Does the text say that the claim is true? Answer yes or no.

Text: The museum opens at nine and closes at five.
Claim: The museum closes at five.
Answer: yes

Text: The museum opens at nine and closes at five.
Claim: The museum closes at eight.
Answer: no

Text: Lena moved to Oslo, where she works as a nurse.
Claim: Lena has two children.
Answer: no

Text: Lena moved to Oslo, where she works as a nurse.
Claim: What is Lena's job? nurse
Answer: yes

Text:"""
_AT_ONCE = 16  # The pairs of one request.


@dataclass
class ServedJudge:
    """One request's, since its `cache_salt` decides with whom it shares the prefix cache."""

    link: Link
    tokenizer: Any
    most_tokens: int
    salt: str

    async def support(self, pairs: Sequence[Pair]) -> list[float]:
        scores: list[float] = []
        for start in range(0, len(pairs), _AT_ONCE):
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._ask(p)) for p in pairs[start : start + _AT_ONCE]]
            scores += [task.result() for task in tasks]
        if any(map(math.isnan, scores)):
            raise Unavailable("The engine gave the judging of a claim up. Send the request again.")
        return scores

    async def _ask(self, pair: Pair) -> float:
        if (tokens := await asyncio.to_thread(self._prompt, pair)) is None:
            return 0.0
        yes, no = self._tokens(" yes")[-1], self._tokens(" no")[-1]
        params = SamplingParams(
            temperature=0,
            max_tokens=1,
            logprob_token_ids=[yes, no],
            detokenize=False,
            output_kind=RequestOutputKind.FINAL_ONLY,
        )
        prompt = {"type": "token", "prompt_token_ids": tokens}
        prompt |= {"cache_salt": self.salt} if self.salt else {}
        outputs = [each async for each in self.link.generate(prompt, params, uuid.uuid4().hex)]
        if not (logprobs := outputs[-1].outputs[0].logprobs):
            return math.nan
        return 1 / (1 + math.exp(min(logprobs[0][no].logprob - logprobs[0][yes].logprob, 50)))

    def _prompt(self, pair: Pair) -> list[int] | None:
        """Evidence past the model's length is not read. Return None if even the claim is."""
        evidence, claim = (" ".join(text.split()) for text in pair)
        head, tail = self.tokenizer.encode(_EXAMPLES), self._tokens(f"\nClaim: {claim}\nAnswer:")
        room = self.most_tokens - len(head) - len(tail) - 1
        return [*head, *self._tokens(f" {evidence}")[:room], *tail] if room > 0 else None

    def _tokens(self, text: str) -> list[int]:
        """A text that spells the model's markup gets none of its tokens."""
        vocabulary = self.link.vocabulary
        tokens = self.tokenizer.encode(text, add_special_tokens=False)
        return [t for t in tokens if t not in vocabulary.special and t not in vocabulary.stops]
