"""vLLM's parallelism, LoRA and speculation on a real server. None may change an answer."""

import json

import pytest
import torch
from safetensors.torch import save_file

from tests.families.real import TICKET, assert_sound, real, shaped

pytestmark = pytest.mark.slow
MODEL = "ibm-granite/granite-4.0-350m"  # The heads of SmolLM2 135M and 360M do not divide by two.
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FLOAT32 = ("--dtype", "float32")
UNBOUND = {"VLLM_CPU_OMP_THREADS_BIND": "nobind"}  # Two ranks on a machine with one memory node.
NGRAM = '{"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 3}'
REPEAT = "Repeat this: one two three four one two three four one two three four"


def answers(server, **body):
    """Return some greedy answers, and the mass that the constraint kept in each."""
    capitals = {"structured_outputs": {"choice": ["The capital of Mars", "Paris", "Lyon"]}}
    asked = [("What is the capital of France?", capitals), ("My refund is late!", shaped(TICKET))]
    usual = {"temperature": 0, "seed": 0, **body}
    choices = [server.choice(prompt, **given, **usual) for prompt, given in asked]
    texts = [choice["message"]["content"] for choice in choices]
    plain = server.reply(REPEAT, max_tokens=12, **body).content
    return [*texts, plain], [choice["alignment"]["log_mass"] for choice in choices]


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    known = {}

    def of(model):
        if model not in known:
            with real(model, tmp_path_factory.mktemp("baseline"), *FLOAT32) as server:
                known[model] = answers(server)
        return known[model]

    return of


def assert_as_usual(server, usual):
    texts, masses = answers(server)
    assert texts == usual[0]
    assert masses == pytest.approx(usual[1], abs=0.02)
    assert_sound(server)


def test_tensor_parallelism(baseline, tmp_path):
    usual = baseline(MODEL)
    with real(MODEL, tmp_path, *FLOAT32, "--tensor-parallel-size", "2", env=UNBOUND) as server:
        assert_as_usual(server, usual)


def test_pipeline_parallelism(baseline, tmp_path):
    usual = baseline(SMALL)
    with real(SMALL, tmp_path, *FLOAT32, "--pipeline-parallel-size", "2", env=UNBOUND) as server:
        assert_as_usual(server, usual)


def test_ngram_speculation(baseline, tmp_path):
    usual = baseline(SMALL)
    with real(SMALL, tmp_path, *FLOAT32, "--speculative-config", NGRAM) as server:
        assert_as_usual(server, usual)
        assert server.metric("vllm:spec_decode_num_accepted_tokens_total") > 0


def random_adapter(folder):
    """Write a LoRA for the query projections of SmolLM2 135M."""
    folder.mkdir()
    config = {"peft_type": "LORA", "r": 8, "lora_alpha": 8, "target_modules": ["q_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    random, name = (
        torch.Generator().manual_seed(0),
        "base_model.model.model.layers.{}.self_attn.q_proj.lora_{}.weight",
    )
    weights = {
        name.format(layer, side): 0.1 * torch.randn(shape, generator=random)
        for layer in range(30)
        for side, shape in (("A", (8, 576)), ("B", (576, 8)))
    }
    save_file(weights, folder / "adapter_model.safetensors")
    return folder


def test_lora(tmp_path):
    adapter = f"tuned={random_adapter(tmp_path / 'adapter')}"
    flags = ("--dtype", "bfloat16", "--enable-lora", "--lora-modules", adapter)
    with real(SMALL, tmp_path, *flags) as server:
        base, tuned = answers(server), answers(server, model="tuned")
        assert tuned[1] != pytest.approx(base[1], abs=0.2)
        assert answers(server)[1] == pytest.approx(base[1], abs=0.2)
        assert_sound(server, model="tuned")
        # Under a constraint that admits any text, the adapter writes what it does without one.
        free = {"model": "tuned", "max_tokens": 6}
        anything = {"structured_outputs": {"regex": "[^\\x00]*"}}
        assert (
            server.reply("Hi.", **free, **anything).content == server.reply("Hi.", **free).content
        )
