"""Rollouts in real processes draw what they draw within the engine."""

import asyncio
import itertools

import msgspec
import numpy as np
import psutil
import pytest
import torch
from gadserve.hosting.channels import Beside, Forker
from gadserve.hosting.hosts import Hosts, Results, Wanted
from gadserve.hosting.orders import Advance, Draw, Parcel, Prepare, Prices
from gadserve.hosting.placement import Placement
from gadserve.hosting.service import Service
from gadserve.hosting.shares import Shares
from gadserve.rollout.host import Host
from gadserve.rollout.messages import End, Report
from gadserve.rollout.plan import Layout
from gadserve.sampler.columns import Columns
from hypothesis import given, settings
from hypothesis import strategies as st

from loadtest.harness.offline import Engine
from tests.support import toy
from tests.support.sampler_cases import cases
from tests.support.toy import ALPHA, closed, content, p_value, schema_spec

HOSTS = 3
OPTIONS = ["aab", "ab", "bab", "bb"]
SPEC, MASKING = toy.choice_spec(OPTIONS), {"alignment": {"mode": "mask"}}
MODEL = toy.random_model(3, [b'"', b"a", b"b", b"ab", b"ba"])


class Batched(Engine):
    """All its rollouts take their steps together, as in vLLM."""

    def __init__(self, forker):
        super().__init__(toy.VOCABULARY)
        self.hosts = Hosts([Beside(forker) for _ in range(HOSTS)], most_requests=1)
        self.texts, self.reports, self.used = {}, {}, set()

    async def run(self, rollout, logits, supplies):
        key, grammar = next(self.keys), rollout.settings.grammar
        needs = [grammar, *supplies.keys() - {grammar}]
        parcel = Parcel(0, key, msgspec.msgpack.encode(rollout), needs, supplies)
        self.hosts.add(key, parcel, rollout.start.prefix)
        self.used.add(self.hosts.held[key])
        self.texts[key] = logits, tuple(rollout.start.prefix)
        inbox = self.reports[key] = []
        try:
            while inbox or key in self.hosts.held:
                await asyncio.sleep(0)
                if inbox:
                    yield msgspec.msgpack.decode(inbox.pop(0), type=Report)
                elif key == next(iter(self.hosts.held), None):
                    self.step()
        finally:
            self.hosts.remove(key)

    def step(self):
        hosts = self.hosts
        drafts, _ = hosts.prepare(set(hosts.drafting), Prices(0.15))
        keys = [key for key in hosts.held if key not in hosts.waiting]
        rooms = {key: len(drafts.get(key, ())) for key in keys}
        _, dealt = hosts.advance(None, Wanted(rooms))()
        plan, counts = dealt.plan, dict.fromkeys(keys, 1)
        layout = Layout(plan)
        owners, offsets = layout.owner_R.tolist(), layout.offset_R.tolist()
        scored = [each.tolist() for each in np.split(layout.drafts_N, layout.drafted_K.cumsum())][
            :-1
        ]
        rows = [
            model((*tokens, *scored[owner][:offset]))
            for owner, offset in zip(owners, offsets, strict=True)
            for model, tokens in [self.texts[plan.keys[owner]]]
        ]
        self.sampler.upload(plan.uploads)
        logits = torch.from_numpy(np.array(rows).reshape(-1, len(toy.TOKENS)))
        results = self.sampler.step(logits, range(len(rows)), plan.rows).numpy()
        drawn = dict(zip(zip(owners, offsets, strict=True), results[::6], strict=False))
        for owner, (key, draft) in enumerate(zip(plan.keys, scored, strict=True)):
            own = [int(drawn[owner, offset]) for offset in range(len(draft) + 1)]
            counts[key] += sum(itertools.takewhile(bool, map(int.__eq__, own, draft)))
            model, tokens = self.texts[key]
            self.texts[key] = model, (*tokens, *own[: counts[key]])
        absorbed, _ = hosts.advance(Results(dealt, results.tobytes(), counts), None)()
        for key, report in absorbed.reports.items():
            self.reports[key].append(report)


@pytest.fixture(scope="module")
def forker():
    return Forker(toy.VOCABULARY)


@pytest.fixture
def batched(engine, forker):
    batched = Batched(forker)
    batched.constraints = engine.constraints
    return batched


async def crowd(engine, spec, fields=None, seeds=(None,) * 30, model=MODEL):
    answers = await asyncio.gather(*(engine.answer(model, spec, fields, seed=s) for s in seeds))
    return [content(choice) for (choice,) in answers]


@pytest.mark.parametrize("field", [{}, {"x-check": {"quote": {"of": "text"}, "enforce": "steer"}}])
async def test_a_seed_gives_the_answer_that_it_gives_within_the_engine(engine, batched, field):
    spec = schema_spec(closed(x={"type": "string", "maxLength": 6} | field), compact=True)
    asked = spec, {"context": {"text": "ab ba abba"}}, range(30)
    assert await crowd(batched, *asked) == await crowd(engine, *asked)
    assert len(batched.used) > 1


async def test_hosts_that_learn_apart_keep_the_posterior(batched):
    truth = toy.posterior(MODEL, OPTIONS)
    texts = [text for _ in range(20) for text in await crowd(batched, SPEC)]
    masked = [text for _ in range(20) for text in await crowd(batched, SPEC, MASKING)]
    assert p_value(masked, truth) < ALPHA < p_value(texts, truth)


async def test_a_host_that_dies_fails_its_own_rollouts_and_is_replaced(batched, forker):
    await crowd(batched, SPEC)
    endings, run, step = [], batched.run, batched.step

    async def noting(*args):
        async for report in run(*args):
            endings.append(report.ending.kind)
            yield report

    def killing():
        step()
        if len(batched.hosts.held) == 30:
            batched.step = step
            children = psutil.Process(forker.process.pid).children()
            sorted(children, key=lambda child: child.pid)[-HOSTS].kill()

    batched.run, batched.step = noting, killing
    await asyncio.gather(*(batched.answer(MODEL, SPEC) for _ in range(30)), return_exceptions=True)
    assert 0 < endings.count(End.FAILED) < 30
    batched.used.clear()
    assert {*await crowd(batched, SPEC)} <= {*OPTIONS}
    assert len(batched.used) > 1


def test_a_deadline_does_not_outlast_its_order():
    service = Service(Host(toy.VOCABULARY))
    service.answer(Prepare(prices=Prices(seconds=-1)))
    assert service.host.deadline.has_passed()
    service.answer(Advance(None, Draw({}, {}, None, (0, 1), renewed=True)))
    assert not service.host.deadline.has_passed()


def parcel(request, supplies=None):
    return Parcel(0, request, b"", ["grammar"], supplies or {})


def test_a_grammar_spreads_only_as_its_hosts_fill_and_a_search_stays():
    placement, sent = Placement(4), []
    for number in range(40):
        host, supplies = placement.place(
            parcel(str(number), None if number else {"grammar": [b"g"]})
        )
        placement.loads[host] += 1
        sent += [(number, host)] if supplies else []
    assert sent == [(0, 0), (6, 1), (18, 2)]
    assert max(placement.loads) <= 14
    placement.loads[1] = 1000
    assert placement.place(parcel("6")) == (1, {})


def test_the_new_grammars_of_one_step_go_to_different_hosts():
    placement = Placement(4)
    placement.loads[1:] = [3, 3, 3]
    parcels = (Parcel(0, name, b"", [name], {name: [b"g"]}) for name in "abcd")
    assert sorted(placement.place(each)[0] for each in parcels) == [0, 1, 2, 3]


@given(st.lists(st.dictionaries(st.integers(0, 3), st.integers(0, 25)), max_size=8))
@settings(derandomize=True)
def test_shares_of_the_pool_suffice_never_overlap_and_announce_each_change(steps):
    shares, known = Shares(100, 4), {}
    for needs in steps:
        needs |= {0: 100 - sum(need for host, need in needs.items() if host)} if 1 in needs else {}
        shares.provide(needs)
        taken = {host: shares.take(host) for host in needs}
        places = [place for own, _ in taken.values() for place in range(*own)]
        assert len(places) == len({*places}) and all(0 <= place < 100 for place in places)
        for host, (own, is_new) in taken.items():
            assert len(range(*own)) >= needs[host] and (is_new or known[host] == own)
            known[host] = own


def test_rows_survive_being_joined_as_columns():
    rows = cases(5, 20, shaped=True)[2]
    joined = Columns.joined([Columns.of(rows[:7]), Columns.of([]), Columns.of(rows[7:])])
    assert list(joined.rows()) == rows
