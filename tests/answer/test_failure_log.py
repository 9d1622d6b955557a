"""The failure log, and the bounds on the labels of fields."""

import json
import stat
from unittest.mock import patch

import pytest
from gadserve import limits, metrics
from gadserve.answer import failure_log
from gadserve.answer.failure_log import FailureLog
from gadserve.answer.findings import Finding

from tests.support.waiting import wait_until

FINDING = Finding("failed", "invoice", "/total", {"check": "sum"})


def written(log, path, prompt="Hello"):
    log.add([FINDING], prompt, "{}", attempt=1)
    wait_until(lambda: path.exists() and path.read_bytes().endswith(b"\n"))
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]


def test_only_its_owner_can_read_it_and_it_may_be_rotated(tmp_path):
    log = FailureLog(str(path := tmp_path / "failures.jsonl"))
    written(log, path)
    path.rename(tmp_path / "old")
    (record,) = written(log, path, 'A "line"\n\ud800')
    assert (record["prompt"], stat.S_IMODE(path.stat().st_mode)) == ('A "line"\n\ud800', 0o600)


def test_a_long_prompt_keeps_both_its_ends(tmp_path):
    log = FailureLog(str(path := tmp_path / "failures.jsonl"))
    (record,) = written(log, path, "Start" + "x" * 10**6 + "End")
    assert len(record["prompt"]) < limits.LOG_CHARACTERS + 10
    assert (record["prompt"][:5], record["prompt"][-3:]) == ("Start", "End")


def test_a_file_that_cannot_be_written_stops_the_start_but_no_request(tmp_path):
    with pytest.raises(FileNotFoundError):
        FailureLog(str(tmp_path / "no" / "folder"))
    log = FailureLog(str(path := tmp_path / "failures.jsonl"))
    path.unlink()
    path.mkdir()
    with patch.object(failure_log.logger, "warning") as warning:
        log.add([FINDING], "Lost", "{}")
        wait_until(lambda: warning.called)
    path.rmdir()
    assert [record["prompt"] for record in written(log, path)] == ["Hello"]


def test_fields_are_bounded_for_each_schema_and_over_all(monkeypatch):
    monkeypatch.setattr(metrics, "_fields", {})
    labels = [{metrics.field_label(f"s{s}", f"/f{f}") for f in range(200)} for s in range(40)]
    assert len(labels[0]) == limits.METRIC_FIELDS_OF_A_SCHEMA + 1
    assert sum(len(each - {"other"}) for each in labels) == limits.METRIC_FIELDS
    assert metrics.field_label("s0", "/f0") == "/f0"
