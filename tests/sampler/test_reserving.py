"""The sampler exists when vLLM measures, in a worker that vLLM's own wrapper has put together."""

import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch
from gadserve.integration.hooks import UnsupportedVllm
from gadserve.integration.wire import OWN_EXTENSION
from gadserve.integration.worker.reserving import sampler_of
from vllm.v1.worker import worker_base

EXTENSION = "gadserve.integration.worker.extension"


class OwnExtension:
    def __new__(cls, **kwargs):
        worker = super().__new__(cls)
        worker.extended = True
        return worker


class Base:
    def __init__(self, vllm_config):
        self.vllm_config = vllm_config
        self.model_runner = SimpleNamespace(vllm_config=vllm_config, device=torch.device("cpu"))


class Measuring(Base):
    def determine_available_memory(self):
        return getattr(self.model_runner, "gadserve_sampler", None)


@pytest.fixture
def start(monkeypatch):
    def start(base, extension="", runner_type="generate"):
        monkeypatch.setenv(OWN_EXTENSION, extension)
        monkeypatch.setitem(globals(), "Worker", type("Worker", (base,), {}))
        config = MagicMock()
        config.parallel_config.worker_cls = f"{__name__}.Worker"
        config.parallel_config.worker_extension_cls = f"{EXTENSION}.Extension"
        config.scheduler_config.max_num_seqs = 4
        config.model_config.get_vocab_size.return_value = 100
        config.model_config.runner_type = runner_type
        config.model_config.skip_tokenizer_init = False
        wrapper = worker_base.WorkerWrapperBase()
        wrapper.init_worker([{"vllm_config": config}])
        return wrapper

    # These would change this process for the tests that follow.
    monkeypatch.setattr("vllm.plugins.load_general_plugins", MagicMock())
    monkeypatch.setattr("vllm.platforms.current_platform", MagicMock())
    for name in ("worker_receiver_cache_from_config", "set_current_vllm_config"):
        monkeypatch.setattr(worker_base, name, MagicMock())
    monkeypatch.delitem(sys.modules, EXTENSION, raising=False)
    yield start
    sys.modules.pop(EXTENSION, None)


@pytest.mark.parametrize("extension", ["", f"{__name__}.OwnExtension"])
def test_the_sampler_is_there_when_vllm_measures(start, extension):
    worker = start(Measuring, extension)
    assert worker.determine_available_memory() is sampler_of(worker.model_runner)
    assert hasattr(worker, "extended") == bool(extension)


def test_a_model_that_generates_nothing_reserves_nothing(start):
    assert start(Measuring, runner_type="pooling").determine_available_memory() is None


def test_a_worker_without_the_method_stops_the_start(start):
    with pytest.raises(UnsupportedVllm, match="has no determine_available_memory"):
        start(Base)
