"""A fault of the compiler is ours, and any schema gets a grammar or a true 400."""

import json
import os
import signal
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest
from gadserve.answer.compiled import CompiledRequest
from gadserve.answer.tally import _outcome
from gadserve.checks.plan import CheckPlan
from gadserve.constraint import sandbox as sandboxes
from gadserve.constraint.build import Builder
from gadserve.constraint.json.keywords import APPLICATORS
from gadserve.constraint.json.looseness import ASSERTING
from gadserve.constraint.spec import Spec, Trial
from gadserve.constraint.vocabulary import Vocabulary
from gadserve.errors import InvalidConstraint, LimitExceeded, Unavailable, Unsatisfiable
from gadserve.request.parsed import ParsedRequest, Tools
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.toy import closed, schema_spec

BUILDER = Builder(Vocabulary.of_bytes())
KEYWORDS = sorted({*APPLICATORS, *ASSERTING, "$id", "$ref", "$defs", "nullable", "x-check"})
ODD = [None, True, 0, -1, 5, 1.5, 1e30, 10**30, "", "a", "#", "string", [], ["a"], {"a": 5}]
DRAFTS = [{}, *({"$schema": f"http://json-schema.org/draft-0{n}/schema#"} for n in (4, 7))]


def schemas(values):
    return st.dictionaries(st.sampled_from(KEYWORDS), values, min_size=1, max_size=2)


VALUES = st.recursive(
    st.sampled_from(ODD),
    lambda inner: schemas(inner) | st.lists(schemas(inner), min_size=1, max_size=2),
    max_leaves=4,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(schemas(VALUES), st.sampled_from(DRAFTS))
@example({"prefixItems": 5}, {})
@example({"prefixItems": [{"minLength": "a"}]}, DRAFTS[2])
@example({"$ref": "#/x", "x": {"items": None}}, {})
def test_any_schema_gets_a_grammar_or_a_400(schema, draft):
    with suppress(InvalidConstraint, LimitExceeded, Unsatisfiable):
        assert BUILDER.build(schema_spec(schema | draft, closed=True)).program
        CheckPlan(schema | draft, tool=False)


@pytest.mark.parametrize("keyword", ["maxLength", "maxItems", "maxProperties"])
def test_a_bound_beyond_any_answer_is_no_bound(keyword):
    program = BUILDER.build(schema_spec({keyword: 1e30})).program
    assert BUILDER.admits(Trial(program, [b'"a"', b"[1]", b'{"a":1}'])) == [(True, True)] * 3


def kill_forks(monkeypatch, count):
    """Kill so many of the sandbox's forks, each as soon as it has said who it is."""
    left = iter(range(count))

    def killed(pid):
        child = psutil.Process(pid)
        if next(left, None) is not None:
            os.kill(pid, signal.SIGKILL)
        return child

    monkeypatch.setattr(sandboxes, "psutil", SimpleNamespace(**vars(psutil) | {"Process": killed}))


async def test_a_killed_compile_is_tried_again_and_then_is_our_error(engine, monkeypatch):
    sandbox = engine.constraints.sandbox
    await sandbox.start()
    kill_forks(monkeypatch, 3)
    with pytest.raises(Unavailable) as failure:
        await sandbox.build(Spec("regex", "killed"))
    assert (failure.value.status, _outcome(failure.value)) == (503, "error")
    assert (await sandbox.build(Spec("regex", "killed"))).fewest_tokens > 0


async def test_a_lost_socket_heals(engine):
    sandbox = engine.constraints.sandbox
    await sandbox.start()
    os.remove(sandbox._path)
    assert (await sandbox.build(Spec("regex", "healed"))).fewest_tokens > 0


async def test_a_tool_that_no_grammar_holds_is_vetted_all_the_same(engine):
    any_text = json.dumps({"type": "structural_tag", "format": {"type": "any_text"}})
    schema = closed(code={"type": "string", "minLength": 10**6})
    request = ParsedRequest(tools=Tools({"f": schema}, False, None, lambda text: []))
    with pytest.raises(LimitExceeded, match="The tool 'f'"):
        spec = Spec("structural_tag", any_text, tools=True)
        await CompiledRequest.prepare(request, spec, engine.constraints)
