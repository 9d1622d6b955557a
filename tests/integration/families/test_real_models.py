"""Other families on a real server: with their weights, or with random ones."""

import base64
import io
import json

import pytest
from PIL import Image

from tests.integration.families.catalogue import FAMILIES
from tests.integration.families.real import HERMES, TICKET, TOOLS, assert_sound, real, shaped
from tests.support.toy import closed

pytestmark = pytest.mark.slow


def test_smolvlm(tmp_path):
    schema = closed(colour={"enum": ["red", "green", "blue"]})
    small = '{"do_image_splitting": false}'
    with real(
        "HuggingFaceTB/SmolVLM-256M-Instruct", tmp_path, "--mm-processor-kwargs", small
    ) as server:
        for colour, stream in (("red", False), ("blue", True)):
            Image.new("RGB", (64, 64), colour).save(picture := io.BytesIO(), "PNG")
            url = "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()
            prompt = [
                {"type": "image_url", "image_url": {"url": url}},
                {"type": "text", "text": "What colour is this image?"},
            ]
            reply = server.reply(prompt, stream, **shaped(schema))
            assert json.loads(reply.content or "0") == {"colour": colour}, reply
        assert_sound(server)


def test_smollm3_reasons_and_then_answers(tmp_path):
    flags = (*HERMES, "--reasoning-parser", "qwen3", "--dtype", "bfloat16")
    schema, prompt = closed(sum={"type": "integer"}), 'What is 2 + 3? Answer as {"sum": N}.'
    direct = {"chat_template_kwargs": {"enable_thinking": False}}
    with real("HuggingFaceTB/SmolLM3-3B", tmp_path, *flags) as server:
        for stream in (False, True):
            reply = server.reply(prompt, stream, max_tokens=48, **shaped(schema))
            assert (json.loads(reply.content or "0"), reply.finish) == ({"sum": 5}, "stop"), reply
            assert len(reply.reasoning) > 40
        reply = server.reply(prompt, **shaped(schema), **direct)
        assert (json.loads(reply.content), reply.reasoning) == ({"sum": 5}, "")
        reply = server.reply("Refund 25 dollars.", tools=TOOLS, tool_choice="required", **direct)
        assert reply.called() == [("refund", {"amount": 25})], reply


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_a_family_with_random_weights(family, tmp_path):
    flags = (*family.flags(), "--load-format", "dummy")
    with real(family.folder(), tmp_path, *flags, env=family.env()) as server:
        assert_sound(server, max_tokens=64)
        tools = [{"type": "function", "function": {"name": "triage", "parameters": TICKET}}]
        given = {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
        for stream in (False, True):
            reply = server.reply("Triage it.", stream, on_length="close", max_tokens=100, **given)
            assert [(name, set(a)) for name, a in reply.called()] == [
                ("triage", {"urgent", "topic"})
            ], reply
