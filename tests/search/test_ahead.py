"""A step that is scheduled before the last one's draws are back draws what any other would."""

import math

import pytest
from gadserve.constraint.mask import Mask
from gadserve.integration.scheduler.costs import Costs
from gadserve.rollout.plan import Layout, Pooled
from gadserve.sampler.rows import Upload

from loadtest.harness.offline import Engine
from tests.support import toy
from tests.support.toy import ALPHA, closed, content, p_value, schema_spec

SPEC = schema_spec(
    closed(team={"enum": ["cards", "loans"]}, late={"type": "boolean"}), compact=True
)
WEIGHTS = {
    f'{{"team":"{team}","late":{late}}}': one * other
    for team, one in (("cards", 0.6), ("loans", 0.4))
    for late, other in (("true", 0.3), ("false", 0.7))
}
MODEL = toy.scripted(WEIGHTS)


class Ahead(Engine):
    """The room for a draft is settled one step early, and the draft is the sequel sent."""

    def plan(self, key):
        sent = self.host.running[key].sequels
        room = sent.outlook.size if sent.outlook else 0
        plan, _ = self.host.plan({key: room}, self.pool, least_chance=0.15)
        drafts = [draft.tokens[:room] for draft in sent.drafts.values()]
        scored = Layout(plan).drafts_N.tolist()
        if self.host.deadline.has_passed():  # A draft ends where its masks do.
            drafts = [draft[: len(scored)] for draft in drafts]
        assert scored in [[], *drafts]
        return plan


class Following(Engine):
    """vLLM's own drafts know nothing of the grammar."""

    def plan(self, key):
        tokens = [*b'","late":true}'][self.steps % 3 :]
        self.host.follow(key, tokens)
        return self.host.plan({key: len(tokens)}, self.pool)[0]


class Surveying(Engine):
    """Its host is idle before every step."""

    def plan(self, key):
        while self.host.survey():
            pass
        return super().plan(key)


class Late(Ahead):
    """Its host has time for guesses in every third step."""

    def plan(self, key):
        self.host.deadline.set(-1 if self.steps % 3 else math.inf)
        return super().plan(key)


@pytest.fixture(params=[Ahead, Late, Following, Surveying])
def other(request, engine):
    other = request.param(engine.vocabulary)
    other.constraints = engine.constraints
    return other


async def test_a_seed_gives_the_answer_that_it_gives_without_drafts(engine, other):
    for seed in range(20):
        (plain,) = await engine.answer(MODEL, SPEC, seed=seed, drafts=False)
        assert content((await other.answer(MODEL, SPEC, seed=seed))[0]) == content(plain)


QUOTED = schema_spec(closed(q={"type": "string", "x-check": {"quote": {"of": "text"}}}))
CONTEXT = {"context": {"text": 'We pay "twice" a year.\nWe pay no fees, and we pay on time.'}}
QUOTING = toy.scripted({'{"q":"We pay no fees"}': 1, '{"q":"we pay on time."}': 1, '{"q":"We"}': 1})


async def test_a_quote_is_drafted_from_its_passage_and_drawn_as_without_drafts(engine, other):
    tokens = 0
    for seed in range(12):
        (plain,) = await engine.answer(QUOTING, QUOTED, CONTEXT, seed=seed, drafts=False)
        assert content((await other.answer(QUOTING, QUOTED, CONTEXT, seed=seed))[0]) == content(
            plain
        )
        tokens += plain.report["alignment"]["tokens"]
    assert other.steps < 0.75 * tokens or isinstance(other, Late | Following)


async def test_past_its_deadline_a_host_makes_only_the_masks_that_it_draws_by(engine):
    counts = []
    for seconds in (-1, math.inf):
        ahead = Ahead(engine.vocabulary)
        ahead.constraints = engine.constraints
        ahead.host.deadline.set(seconds)
        (choice,) = await ahead.answer(MODEL, SPEC, seed=0)
        counts.append(ahead.steps / choice.report["alignment"]["tokens"])
    assert counts[0] == 1 > 2 * counts[1]


async def test_learned_sequels_keep_the_posterior_and_save_steps(engine):
    ahead = Ahead(engine.vocabulary)
    ahead.constraints = engine.constraints
    choices = [(await ahead.answer(MODEL, SPEC))[0] for _ in range(400)]
    assert p_value([*map(content, choices)], WEIGHTS) > ALPHA
    assert ahead.steps < sum(choice.report["alignment"]["tokens"] for choice in choices) / 4


async def test_a_survey_has_a_new_schemas_places_ready_before_its_first_step(engine):
    surveying, known = Surveying(engine.vocabulary), []
    surveying.constraints, plan = engine.constraints, surveying.plan

    def counting(key):
        planned = plan(key)
        known.append(len(surveying.host.running[key]._walk.chart.places))
        return planned

    surveying.plan = counting
    await surveying.answer(MODEL, SPEC, drafts=False)
    assert known[0] > known[-1] / 2 > 10


def fitted(seconds):
    """Return the costs after steps of many sizes, on a device that takes `seconds` for each."""
    costs, now = Costs(step_in_tokens=16, largest_graph=512), 0.0
    costs.clock = lambda: now
    for step in range(600):
        requests = 1 + step * 37 % 400
        tokens = requests + step % 3 * 150
        now += seconds(tokens, tokens > requests)
        costs.step_ended(tokens, requests, goes_on=True)
    return costs


def test_the_least_chance_follows_the_measured_price_of_a_token():
    costs = fitted(lambda tokens, _: 0.006 + 0.000025 * tokens)
    assert [costs.least_chance(load) for load in (1, 240, 2160)] == [0.15, 0.5, 0.9]


@pytest.mark.parametrize(("graph", "pays"), [(0, True), (0.003, False)])
def test_a_few_drafts_do_not_pay_for_the_loss_of_a_graph(graph, pays):
    costs = fitted(lambda tokens, mixed: 0.006 + 0.000025 * tokens + graph * mixed)
    assert costs.pays(64, drafted=6, accepted=5, has_prefill=False) == pays
    assert costs.pays(64, drafted=6, accepted=5, has_prefill=True)
    assert costs.pays(64, drafted=300, accepted=280, has_prefill=False)


def test_a_repeated_mask_is_sent_once_and_the_oldest_makes_room():
    pool, (a, b, c) = Pooled(range(2)), (Mask.of_tokens([n], toy.VOCABULARY) for n in range(3))
    assert [pool.place(mask) for mask in (a, b, a)] == [0, 1, 0]
    assert pool.take_uploads() == [Upload(0, tokens=a.few), Upload(1, tokens=b.few)]
    assert [pool.place(mask) for mask in (a, c)] == [0, 1]
    assert pool.take_uploads() == [Upload(1, tokens=c.few)]
