"""The conformance suite on the Python of the newest vLLM, which needs a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.integration.families import files
from tests.integration.families.catalogue import FAMILIES
from tests.integration.test_runner_v2 import NEWEST, newest_vllm
from tests.support.paths import SUPPORT

ITS_OWN = ("mistral-common==1.13.1", "xgrammar==0.2.9")  # What this vLLM asks for.
IN_CI = "gpt-oss"  # The family that depends most on special tokens.
OTHERS = [family.name for family in FAMILIES if family.name != IN_CI]
SUITE = Path(__file__).with_name("test_conformance.py")


def newest_path() -> str:
    own = files.cached("-".join(ITS_OWN), lambda folder: files.install(folder, *ITS_OWN))
    paths = [
        SUPPORT / "v2_on_cpu",
        newest_vllm(),
        own,
        *filter(None, [os.environ.get("PYTHONPATH")]),
    ]
    return os.pathsep.join(map(str, paths))


@pytest.mark.parametrize(
    "names",
    [pytest.param([IN_CI], id=IN_CI), pytest.param(OTHERS, id="others", marks=pytest.mark.slow)],
)
def test_every_cell(names):
    for family in FAMILIES:
        if family.name in names:
            family.folder()  # Skips here, where it can be seen.
    env = os.environ | {"PYTHONPATH": newest_path(), "TEST_VLLM_VERSION": NEWEST}
    env["TRITON_INTERPRET"] = "1"
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-n0",
        "--tb=short",
        "--maxfail=20",
        "--show-capture=no",
        "-m",
        "",
    ]
    chosen = ["-k", " or ".join(names), SUITE]
    run = subprocess.run([*command, *chosen], env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
