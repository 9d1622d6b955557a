"""HumanEval, pass@1.

The model's code runs in a subprocess with limits on time, memory, files and processes. That stops
accidents, not malice: run it in a container if you do not trust the model.
"""

import ast
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

from loadtest.harness.client import Reply
from loadtest.harness.data import Json, read, shuffled
from loadtest.tasks.case import Case, Verdict, embedded_code

PROMPT = (
    "Complete this Python function. Reply with code only: its imports and the whole function, "
    "without the docstring.\n\n{}"
)
MEMORY_BYTES = 512 << 20
PASSED = 73  # Not 0, so that a program that exits before its tests does not pass.
RUNNER = f"""
import os, resource, sys
program = sys.stdin.read()
limits = dict(AS={MEMORY_BYTES}, CPU=int(sys.argv[1]), FSIZE=0, NPROC=0, CORE=0)
for name, limit in limits.items():
    resource.setrlimit(getattr(resource, "RLIMIT_" + name), (limit, limit))
exec(program, dict(__name__="solution"))
os._exit({PASSED})
"""


def cases(root: Path) -> list[Case]:
    language = {"language": {"name": "python"}}
    return [
        Case(r["task_id"], PROMPT.format(r["prompt"].strip()), 384, language, partial(judge, r))
        for r in shuffled(read("humaneval/problems.jsonl", root))
    ]


def judge(problem: Json, reply: Reply) -> Verdict:
    # The prompt goes first for its imports and helpers. A bare body then completes it.
    code = embedded_code(reply.content)
    solution = f"{problem['prompt']}\n{code}"
    try:
        ast.parse(solution)
    except (SyntaxError, ValueError):
        return {"valid": False}
    program = f"{solution}\n{problem['test']}\ncheck({problem['entry_point']})"
    return {"valid": bool(code.strip()), "correct": runs_to_its_end(program)}


def runs_to_its_end(program: str, seconds: float = 10) -> bool:
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [sys.executable, "-I", "-S", "-B", "-X", "utf8", "-c", RUNNER, str(int(seconds) + 1)],
            cwd=folder,
            env={},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as process,
    ):
        with suppress(subprocess.TimeoutExpired):
            process.communicate(program.encode(), timeout=seconds)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    return process.returncode == PASSED
