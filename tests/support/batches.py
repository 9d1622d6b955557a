"""Files in OpenAI's batch format, and the `gad` command within the test's process."""

import json
from unittest.mock import patch

import pytest
from gadserve import cli


def line(name, prompt=None, **fields):
    body = {"messages": [{"role": "user", "content": prompt or name}]}
    return {
        "custom_id": name,
        "method": "POST",
        "url": "/v1/chat/completions",
        "body": body,
    } | fields


def write(path, lines):
    texts = (each if isinstance(each, str) else json.dumps(each) for each in lines)
    path.write_text("".join(f"{text}\n" for text in texts))
    return path


async def prompt_of(request):
    return (await request.json())["messages"][0]["content"]


def gad(*arguments):
    """Return the exit status, or the message that it ends with."""
    with patch("sys.argv", ["gad", *map(str, arguments)]), pytest.raises(SystemExit) as end:
        cli.main()
    return end.value.code
