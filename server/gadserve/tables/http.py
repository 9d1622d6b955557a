"""A lookup by an operator's web service: one POST for a batch."""

from collections.abc import Sequence
from typing import Any

import httpx
import msgspec

from gadserve.config import HttpLookup
from gadserve.tables.base import Row, reaching

_ENCODER = msgspec.json.Encoder(decimal_format="number")


class _Answer(msgspec.Struct):
    found: list[bool]


class HttpTable:
    def __init__(self, name: str, lookup: HttpLookup) -> None:
        self._what = f"The lookup table {name!r}"
        self._lookup = lookup
        self.fields, self.context = lookup.fields, lookup.context
        headers = {key: value.get_secret_value() for key, value in lookup.headers.items()}
        self._client = httpx.AsyncClient(
            headers={"content-type": "application/json"} | headers, timeout=lookup.timeout
        )

    async def contains(self, rows: Sequence[Row]) -> list[bool]:
        encoded = [self._encode(row) for row in rows]
        batch = [row for row in encoded if row is not None]
        found = iter(await self._ask(batch) if batch else [])
        return [row is not None and next(found) for row in encoded]

    async def close(self) -> None:
        await self._client.aclose()

    def _encode(self, row: Row) -> msgspec.Raw | None:
        body: dict[str, Any] = {
            "value": row.value,
            "fields": {name: row.fields.get(name) for name in self.fields},
            "context": {name: row.context.get(name) for name in self.context},
        }
        try:
            return msgspec.Raw(_ENCODER.encode(body))
        except ValueError:  # A lone surrogate, or an integer of thousands of digits.
            return None

    async def _ask(self, batch: list[msgspec.Raw]) -> list[bool]:
        failures = (httpx.HTTPError, msgspec.DecodeError, ValueError)
        async with reaching(self._what, self._lookup.timeout, *failures):
            body = _ENCODER.encode({"rows": batch})
            response = await self._client.post(str(self._lookup.url), content=body)
            if not response.is_success:
                raise ValueError(f"status {response.status_code}")
            found = msgspec.json.decode(response.content, type=_Answer).found
            if len(found) != len(batch):
                raise ValueError(f"{len(found)} answers for {len(batch)} rows")
            return found
