"""vLLM's parallelism, LoRA and speculation on a real server. None may change an answer."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import save_file

from tests.families.real import assert_sound, real

pytestmark = pytest.mark.slow
EVEN_HEADS = (
    "ibm-granite/granite-4.0-350m"  # The heads of SmolLM2 135M and 360M do not divide by two.
)
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FLOAT32 = ("--dtype", "float32")
UNBOUND = {"VLLM_CPU_OMP_THREADS_BIND": "nobind"}  # Two ranks on a machine with one memory node.
NGRAM = '{"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 3}'
PROMPTS = ["What is the capital of France?", "Repeat this: one two three four one two three four"]


def assert_as_usual(server, **body):
    """Our sampler must read the right rows: under a constraint that admits any text, it writes
    what vLLM's own does, with several requests in a batch."""
    anything = {"structured_outputs": {"regex": "[^\\x00]*"}}
    with ThreadPoolExecutor() as pool:
        replies = [
            [
                pool.submit(server.reply, prompt, max_tokens=8, **body, **ours)
                for ours in ({}, anything)
            ]
            for prompt in PROMPTS
        ]
    for theirs, ours in replies:
        assert ours.result().content == theirs.result().content != ""
        assert ours.result().verification
    assert_sound(server, **body)


def search(server, **body):
    """Masking would take the first option, whose start the model prefers."""
    options = {"structured_outputs": {"choice": ["The capital of Mars", "Paris"]}}
    choice = server.choice(PROMPTS[0], temperature=0, seed=0, **options, **body)
    return choice["message"]["content"], choice["alignment"]["log_mass"]


@pytest.mark.parametrize(
    ("model", "flag"),
    [(EVEN_HEADS, "--tensor-parallel-size"), (SMALL, "--pipeline-parallel-size")],
    ids=["tensor", "pipeline"],
)
def test_parallelism(model, flag, tmp_path):
    with real(model, tmp_path, *FLOAT32, flag, "2", env=UNBOUND) as server:
        assert_as_usual(server)
        assert search(server)[0] == "Paris"


def test_ngram_speculation(tmp_path):
    with real(SMALL, tmp_path, *FLOAT32, "--speculative-config", NGRAM) as server:
        assert_as_usual(server)
        assert search(server)[0] == "Paris"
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
        base, tuned, again = search(server), search(server, model="tuned"), search(server)
        assert abs(again[1] - base[1]) < abs(tuned[1] - base[1]) / 2
        assert_as_usual(server, model="tuned")
