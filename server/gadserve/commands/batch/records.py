"""One line of OpenAI's batch output."""

from typing import Self

import msgspec

from gadserve.commands.batch.jobs import Job
from gadserve.commands.remote import NO_RESPONSE, Reply

_FINAL = (400, 413, 422)  # The same request would fail again.


class Response(msgspec.Struct):
    status_code: int
    request_id: str | None
    body: msgspec.Raw


class Record(msgspec.Struct):
    id: str
    custom_id: str | int | None
    response: Response | None
    error: dict[str, str] | None

    @classmethod
    def of_bad_line(cls, job: Job) -> Self:
        error = {"code": "bad_line", "message": f"Line {job.line.number}: {job.line.fault}"}
        return cls(job.id, job.line.request.custom_id, None, error)

    @classmethod
    def of_reply(cls, job: Job, reply: Reply) -> Self:
        response = None
        if reply.status != NO_RESPONSE:
            body = (
                b"null" if reply.json() is None else msgspec.json.format(reply.content, indent=-1)
            )
            response = Response(reply.status, reply.request_id, msgspec.Raw(body))
        return cls(job.id, job.line.request.custom_id, response, reply.error())

    @property
    def is_final(self) -> bool:
        """Any other is sent again by the next run."""
        if self.error is None or self.error["code"] == "bad_line":
            return True
        return self.response is not None and self.response.status_code in _FINAL
