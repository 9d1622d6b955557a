"""vLLM's parallelism, LoRA and speculation on a real server. None may change an answer."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import save_file

from tests.integration.families.real import HERMES, TOOLS, assert_sound, real

pytestmark = pytest.mark.slow
GRANITE = "ibm-granite/granite-4.0-350m"  # The heads of SmolLM2 135M and 360M do not divide by two.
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


def assert_calls_keep_their_bound(server, **body):
    for stream in (False, True):
        reply = server.reply("Refund 25 dollars.", stream, tools=TOOLS, **body)
        assert reply.called() == [("refund", {"amount": 25})], reply
        reply = server.reply(
            "Refund 250 dollars.", stream, tools=TOOLS, tool_choice="required", **body
        )
        assert reply.calls == [], reply
        assert json.loads(reply.error["calls"][0]["arguments"]) == {"amount": 250}


def test_granite_with_tensor_parallelism(tmp_path):
    flags = (*FLOAT32, *HERMES, "--tensor-parallel-size", "2")
    with real(GRANITE, tmp_path, *flags, env=UNBOUND) as server:
        assert_as_usual(server)
        assert search(server)[0] == "Paris"
        assert_calls_keep_their_bound(server)


def test_pipeline_parallelism(tmp_path):
    with real(SMALL, tmp_path, *FLOAT32, "--pipeline-parallel-size", "2", env=UNBOUND) as server:
        assert_as_usual(server)
        assert search(server)[0] == "Paris"


def test_ngram_speculation(tmp_path):
    with real(SMALL, tmp_path, *FLOAT32, "--speculative-config", NGRAM) as server:
        assert_as_usual(server)
        assert search(server)[0] == "Paris"
        accepted = "vllm:spec_decode_num_accepted_tokens_total"
        before, prompt = server.metric(accepted), f"{PROMPTS[1]} one two three four"
        constrained = {"structured_outputs": {"regex": "[^\\x00]*"}, "max_tokens": 24}
        reply = server.reply(prompt, **constrained)
        assert server.metric(accepted) - before >= reply.tokens / 4
        assert reply.content == server.reply(prompt, max_tokens=24).content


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
