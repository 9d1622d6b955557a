"""`--gad-failure-log`: a JSON line for each candidate that failed, or whose values were changed."""

import json
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from threading import BoundedSemaphore
from typing import Any

from gadserve import limits
from gadserve.answer.findings import Finding

logger = logging.getLogger("vllm.gadserve")


class FailureLog:
    """A slow or full disk costs lines, and never holds up a request."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._append(b"")  # Raises OSError where the file cannot be written.
        self._writer = ThreadPoolExecutor(1, "gad-failure-log")
        self._room = BoundedSemaphore(limits.LOG_LINES_WAITING)
        self._is_losing = False

    def add(self, findings: list[Finding], prompt: str, candidate: str, **request: Any) -> None:
        if not self._room.acquire(blocking=False):
            return self._lose("the disk is too slow")
        record = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            **request,
            "findings": [_entry(finding) for finding in findings[: limits.LOG_FINDINGS]],
            "prompt": _shortened(prompt),
            "candidate": _shortened(candidate),
        }
        self._writer.submit(self._write, record)
        return None

    def _write(self, record: dict[str, Any]) -> None:
        # A lone surrogate becomes its escape, which is JSON's too.
        line = json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace")
        try:
            self._append(line + b"\n")
            self._is_losing = False
        except OSError as fault:
            self._lose(str(fault))
        finally:
            self._room.release()

    def _append(self, line: bytes) -> None:
        """One write to a file opened anew, so that processes can share it and it can be rotated."""
        descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, line)
        finally:
            os.close(descriptor)

    def _lose(self, reason: str) -> None:
        if not self._is_losing:
            logger.warning("The failure log is losing lines: %s", reason)
        self._is_losing = True


def _entry(finding: Finding) -> dict[str, Any]:
    return {
        "event": finding.event,
        "schema": finding.schema,
        "field": finding.field,
    } | finding.details


def _shortened(text: str) -> str:
    half = limits.LOG_CHARACTERS // 2
    return text if len(text) <= 2 * half else f"{text[:half]} [...] {text[-half:]}"
