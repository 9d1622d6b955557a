"""The Python grammar and checker against CPython, in both directions."""

import subprocess
import sys

import pytest

from loadtest.languages import in_grammar, language, standard_library

VALID = [
    "",
    "x=1;y:int=2 # note\r\n\r\nprint(x if(y)else-1,*[x],sep='')  ",
    "from . import (a,\n  b as c,)\nimport os.path as p, sys\ndel a, c\n",
    "año = 1 + \\\n    2\ns = rb'\\'' b\"\"\"a\n\"b\"\"\"\nt = f'{año!r:>{año}}' 'x'\n",
    "@print\nclass A(dict, metaclass=type):\n"
    "\tasync def f(s, /, a: int = 1, *b, c, **d) -> int:\n"
    "\t\tasync with a as (x, y), b: yield [i async for i in await c if i]\n",
    "try: pass\nexcept* (OSError, ValueError) as e: raise e from None\nfinally: ...\n",
    "match = {1: 2, **{}}\nmatch match:\n    case {1: [a, *_] as b} | (a as b) if a: pass\n"
    "    case int(real=0): print(match[1:, ::2], lambda *a, k=1: (n := 0x_f))\n",
    "def f():\n    def g():\n        nonlocal x\n        return later\n    x = 1\nlater = 1.e3j\n",
    "try:\n    unicode\nexcept NameError:\n    pass\n",
    "with (open('a') as a,\n  # b\n  a as b): pass\n",
    "globals()['made'] = 1\nprint(made)\n",
]
MASKED = [
    "Here is the code:",
    "```python",
    "x = (1]",
    "def f(:",
    "x = 'a\n'",
    "if x",
    "class = 1",
    "a b",
    "x +",
]


async def test_valid_programs_pass_whole_and_line_by_line():
    python = await language("python")
    for text in VALID + [text for text in standard_library(40) if len(text) < 12_000]:
        assert in_grammar(python, text), text
        assert await python.check(text, final=True) is None, text
        lines = text.splitlines(keepends=True)
        for count in range(len(lines)):
            prefix = "".join(lines[:count])
            assert await python.check(prefix, final=False) is None, prefix


async def test_the_grammar_takes_what_newer_interpreters_do():
    text = 'type A[T: int] = list[T]\ndef f[T, *U](x): return f"{x["k"]} {x}"\n'
    assert in_grammar(await language("python"), text)


@pytest.mark.parametrize("text", MASKED)
async def test_the_mask_and_the_checker_both_refuse(text):
    python = await language("python")
    assert not in_grammar(python, text)
    assert await python.check(text, final=True)


@pytest.mark.parametrize(
    ("sound", "hopeless"),
    [
        ("x = 1\n", "  y = 2\n"),
        ("if 1:\n", "x = 1\n"),
        ("if 1:\n    x = 1\n", "  y = 2\n"),
        ("x = 1\n", "else:\n"),
        ("x = 1\n", "return x\n"),
        ("x = 'é'; y = ", "nope\n"),
    ],
)
async def test_a_hopeless_line_is_found_at_once(sound, hopeless):
    python = await language("python")
    for text, final in (sound + hopeless, False), (sound + hopeless + "pass\n", True):
        fault = await python.check(text, final=final)
        assert (fault.start, fault.end) == (len(sound), len(sound + hopeless))


async def test_a_name_in_a_header_is_judged_before_the_body():
    python, header = await language("python"), "def f(x: List):\n"
    fault = await python.check(header, final=False)
    assert (header[fault.start : fault.blamed], fault.end) == ("List", len(header))
    for first in "from typing import List\n", "from __future__ import annotations\n":
        assert await python.check(first + header, final=False) is None


async def test_a_name_in_a_function_may_be_defined_until_the_end():
    python, text = await language("python"), "def f():\n    return nope\nx = 1\n"
    assert await python.check(text, final=False) is None
    fault = await python.check(text, final=True)
    assert (fault.start, fault.end) == (text.index("nope"), len(text))


@pytest.mark.parametrize(
    "text",
    [
        "(" * 10**5,
        "-" * 10**5 + "1",
        "1" + "+1" * 10**5,
        "a" + ".a" * 900,
        "\0",
        "'\ud800'",
        "#" * 10**6,
    ],
    ids=range(7),
)
async def test_runaway_text_is_a_fault_and_no_crash(text):
    assert await (await language("python")).check(text, final=True)


async def test_the_program_is_not_run(tmp_path):
    text = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    assert await (await language("python")).check(text, final=True) is None
    assert not list(tmp_path.iterdir())


def test_importing_the_languages_is_light():
    code = "import sys, gadserve.languages; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "xgrammar", "psycopg", "pglast"} & set(loaded)
