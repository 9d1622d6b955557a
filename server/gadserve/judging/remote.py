"""An entailment model behind the `/classify` route of another vLLM."""

import os
from typing import Any, Self

import httpx

from gadserve.errors import Unavailable
from gadserve.judging.base import Pair
from gadserve.judging.labels import entailment_among

API_KEY = "GADSERVE_JUDGE_API_KEY"
_SECONDS = 30
_PLAINLY_ENTAILED = Pair("The parcel arrived on Monday.", "The parcel arrived.")
_DOWN = "The judge cannot be reached, or refused its input. Send the request again."


class ClassifyEndpoint:
    def __init__(self, url: str) -> None:
        headers = {"Authorization": f"Bearer {key}"} if (key := os.environ.get(API_KEY)) else {}
        base = url.rstrip("/").removesuffix("/classify").removesuffix("/v1")
        self._http = httpx.AsyncClient(base_url=base, headers=headers, timeout=_SECONDS)
        self._separator, self._entailment = "", 0

    @classmethod
    async def open(cls, url: str) -> Self:
        """The route takes one text and names only the likeliest label, so both are found out."""
        endpoint = cls(url)
        marks = await endpoint._post("/tokenize", prompt="", return_token_strs=True)
        endpoint._separator = (marks["token_strs"] or ["\n"])[-1]
        (answer,) = await endpoint._classify([_PLAINLY_ENTAILED])
        entailment_among([str(answer["label"])])
        endpoint._entailment = answer["probs"].index(max(answer["probs"]))
        return endpoint

    async def score(self, pairs: list[Pair]) -> list[float]:
        return [answer["probs"][self._entailment] for answer in await self._classify(pairs)]

    async def _classify(self, pairs: list[Pair]) -> list[Any]:
        """Where a pair is too long, the start of its evidence goes, and never its claim."""
        mark = self._separator
        texts = [mark.join(text.replace(mark, " ") for text in pair) for pair in pairs]
        fields = {"truncate_prompt_tokens": -1, "truncation_side": "left"}
        return list((await self._post("/classify", input=texts, **fields))["data"])

    async def _post(self, path: str, **body: Any) -> Any:
        try:
            return (await self._http.post(path, json=body)).raise_for_status().json()
        except (httpx.HTTPError, ValueError) as fault:
            raise Unavailable(_DOWN) from fault
