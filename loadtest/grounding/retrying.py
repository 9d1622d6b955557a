"""The usual way to grounded answers: Instructor's validate-and-retry around a stock server."""

from collections import Counter
from typing import Any, Self

import instructor
import openai
from instructor.core import IncompleteOutputException, InstructorRetryException
from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, model_validator

from loadtest.harness.client import NO_RESPONSE, Client, Reply
from loadtest.harness.options import api_key
from loadtest.tasks.case import Case
from loadtest.tasks.xquad import is_quoted


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Citation(Closed):
    source: str
    quote: str

    @model_validator(mode="after")
    def is_true(self, info: ValidationInfo) -> Self:
        passages = (info.context or {})["passages"]
        if self.source not in passages:
            raise ValueError(f"source must be one of {list(passages)}")
        if not is_quoted(self.quote, passages[self.source]):
            raise ValueError(f"quote must be copied word for word from {self.source}")
        return self


class Answer(Closed):
    answer: str
    citations: list[Citation] = Field(min_length=1, max_length=2)


class NullableAnswer(Closed):
    answer: str | None
    citations: list[Citation] = Field(max_length=2)

    @model_validator(mode="after")
    def is_cited(self) -> Self:
        if self.answer is not None and not self.citations:
            raise ValueError("an answer needs a citation; without one, answer must be null")
        return self


class Item(Closed):
    name: str
    price: int


class Receipt(Closed):
    items: list[Item] = Field(min_length=1)
    total: int

    @model_validator(mode="after")
    def adds_up(self) -> Self:
        if sum(item.price for item in self.items) != self.total:
            raise ValueError("total must be the sum of the prices")
        return self


async def ask(
    shape: type[BaseModel], retries: int, temperature: float, client: Client, case: Case
) -> Reply:
    """Usage covers every attempt. Giving up is reported as a 422, like gadserve's."""
    usage: Counter[str] = Counter()
    failures: list[Exception] = []

    def count(response: Any) -> None:
        usage["prompt_tokens"] += response.usage.prompt_tokens
        usage["completion_tokens"] += response.usage.completion_tokens

    async with openai.AsyncOpenAI(base_url=f"{client.url}/v1", api_key=api_key()) as sdk:
        patched = instructor.from_openai(sdk, mode=instructor.Mode.JSON_SCHEMA)
        patched.on("completion:response", count)
        patched.on("completion:error", lambda error, **_: failures.append(error))
        try:
            answer = await patched.create(
                model=client.model,
                response_model=shape,
                context=case.constraint.get("context"),
                max_retries=retries,
                temperature=temperature,
                **await case.request("none"),
            )
        except (InstructorRetryException, IncompleteOutputException) as error:
            status = _status(failures[-1] if failures else error)
            return Reply(status, error={"message": str(error)[-300:]}, usage=dict(usage))
    return Reply(200, answer.model_dump_json(), usage=dict(usage))


def _status(error: Exception) -> int:
    if isinstance(error, openai.APIConnectionError):
        return NO_RESPONSE
    return error.status_code if isinstance(error, openai.APIStatusError) else 422
