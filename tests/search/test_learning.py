"""What is learned changes the cost of an answer, and no caller can move another's."""

import pytest

from tests.support import toy
from tests.support.toy import ALPHA, choice_spec, closed, content, p_value, posterior, schema_spec

STRINGS = ["aaaa", "abab", "baba", "bbbb"]
SPEC = choice_spec(STRINGS)
# Each prompt has its own favourite, and most of what it would write is no option.
PROMPTS = [
    toy.scripted({"aaaa": a, "abab": b, "baba": c, "bbbb": d, "aax": 30, "bax": 20, "bbx": e})
    for a, b, c, d, e in [(9, 1, 2, 1, 5), (1, 1, 9, 2, 9), (2, 8, 1, 6, 1)]
]


def hostile(number, elsewhere=200):
    """A prompt after which every option but one is a dead end."""
    return toy.scripted({"ax": 40 + number, "bax": 30, "bbbb": 1, "x": elsewhere})


async def texts(engine, model, count, scope, alignment=None, **settings):
    fields = {"alignment": alignment or {}}
    return [
        content(
            (await engine.answer(model, SPEC, fields, scope=scope, drafts=False, **settings))[0]
        )
        for _ in range(count)
    ]


@pytest.mark.parametrize("opening", [0, 1, 50])
async def test_the_default_matches_each_prompts_posterior_after_a_hostile_opening(engine, opening):
    scope = f"opening {opening}"
    for number in range(opening):
        await texts(engine, hostile(number), 1, scope)
    turns = [[await texts(engine, model, 1, scope) for model in PROMPTS] for _ in range(300)]
    for model, drawn in zip(PROMPTS, zip(*turns, strict=True), strict=True):
        assert p_value([text for (text,) in drawn], posterior(model, STRINGS)) > ALPHA


async def test_masking_is_caught_on_these_prompts(engine):
    drawn = await texts(engine, PROMPTS[2], 300, "mask", {"mode": "mask"})
    assert p_value(drawn, posterior(PROMPTS[2], STRINGS)) < ALPHA


async def test_a_prompt_unlike_the_opening_is_right_from_its_first_request(engine):
    for number in range(50):
        await texts(engine, hostile(number), 1, "first")
    drawn = await texts(engine, PROMPTS[0], 300, "first", {"learn": False})
    assert p_value(drawn, posterior(PROMPTS[0], STRINGS)) > ALPHA


async def test_an_opening_that_looks_the_same_misleads_no_more_than_its_number(engine):
    """The hostile prompts give their first tokens the odds that this one gives them."""
    for number in range(50):
        await texts(engine, hostile(number, elsewhere=0), 1, "alike")
    drawn = await texts(engine, PROMPTS[0], 360, "alike")
    assert p_value(drawn[60:], posterior(PROMPTS[0], STRINGS)) > ALPHA


async def test_altered_logits_teach_nothing(engine):
    await texts(engine, hostile(0), 1, "altered", altered=True)
    assert not any(lessons for (_, scope), lessons in engine.lessons.items() if "altered" in scope)
    await texts(engine, hostile(0), 1, "altered")
    assert any(lessons for (_, scope), lessons in engine.lessons.items() if "altered" in scope)


async def test_values_still_save_tokens(engine):
    async def cost(beta):
        fields = {"alignment": {"beta": beta}}
        found = [await engine.answer(hostile(0), SPEC, fields, scope="cost") for _ in range(60)]
        return sum(choice.report["alignment"]["tokens"] for (choice,) in found[20:])

    assert await cost(1.0) < 0.8 * await cost(0.0)


async def test_values_never_choose_a_key(engine):
    """Nothing searches keys, so a value there would be a bias that another caller could set."""
    one, other = ({"anyOf": [closed(aa={"const": 1}), closed(bb={"const": 1})]}, '{"bb":1}')
    spec = schema_spec(one, compact=True)
    for _ in range(30):
        await engine.answer(toy.scripted({'{"ax":1}': 1, other: 1}), spec, scope="keys")
    model = toy.scripted({'{"ax":1}': 1, other: 1})
    drawn = [content((await engine.answer(model, spec, scope="keys"))[0]) for _ in range(200)]
    assert p_value(drawn, {'{"aa":1}': 0.5, other: 0.5}) > ALPHA
