"""A name that vLLM has changed stops the start."""

import re
from types import SimpleNamespace

import pytest
import vllm
from fastapi import FastAPI
from gadserve.integration import hooks, launch
from gadserve.integration.api.parsers.checked import _Checked
from gadserve.integration.api.plugin import Plugin
from gadserve.integration.scheduler import rollouts
from vllm.v1.core.sched.scheduler import Scheduler

from tests.integration.families.app import serving
from tests.integration.families.catalogue import FAMILIES
from tests.support.paths import ROOT


def listed(*owners):
    return {name for owner in owners for hook in hooks.HOOKS[owner] for name in hook.names}


async def test_a_renamed_method_of_a_route_stops_the_server(monkeypatch):
    from vllm.entrypoints.openai.responses.serving import OpenAIServingResponses

    monkeypatch.delattr(OpenAIServingResponses, "responses_full_generator")
    with pytest.raises(hooks.UnsupportedVllm, match=f"{vllm.__version__} has no responses_full"):
        async with serving(FAMILIES[0]):
            pass


def test_a_renamed_route_stops_the_server():
    app = FastAPI()
    for path in listed("routes") - {"/v1/messages"}:
        app.post(path)(lambda: None)
    with pytest.raises(hooks.UnsupportedVllm, match="has no /v1/messages"):
        Plugin().attach_router(app)


def test_a_renamed_method_of_the_scheduler_stops_the_engine(monkeypatch):
    monkeypatch.delattr(Scheduler, "_free_request")
    monkeypatch.setattr(rollouts, "refuse_config", lambda config: None)
    config = SimpleNamespace(
        scheduler_config=SimpleNamespace(async_scheduling=False),
        model_config=SimpleNamespace(runner_type="generate", skip_tokenizer_init=False),
    )
    with pytest.raises(hooks.UnsupportedVllm, match=r"scheduler of vLLM .* has no _free_request"):
        rollouts.Scheduler(config)


@pytest.mark.parametrize("release", [(0, 31, 1), (0, 37, 0)])
def test_an_untested_release_stops_the_start(monkeypatch, release):
    monkeypatch.setattr(vllm, "__version_tuple__", release)
    with pytest.raises(SystemExit, match=r"from 0\.32 to 0\.36"):
        launch.serve([])


def test_every_override_is_listed():
    def overrides(ours):
        source = (
            (ROOT / "server" / ours.__module__.replace(".", "/")).with_suffix(".py").read_text()
        )
        return set(re.findall(r"super\(\)\.(\w+)", source)) - {"__init__"}

    assert "schedule" in overrides(rollouts._Rollouts) <= listed("scheduler")
    assert "parse" in overrides(_Checked) <= listed("parser", "Harmony parser")


def test_the_manual_lists_every_hook():
    manual = (ROOT / "docs/architecture.md").read_text()
    assert [name for name in listed(*hooks.HOOKS) if f"`{name}`" not in manual] == []
