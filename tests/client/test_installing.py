"""Both packages, built and installed as users do."""

import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support.paths import ROOT
from tests.support.programs import program

USE = """
from typing import Annotated
from gadserve_client import Quote
from pydantic import TypeAdapter
assert TypeAdapter(Annotated[str, Quote("a")]).json_schema()["x-check"] == {"quote": {"of": "a"}}
"""


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def copy(tmp_path):
    """Just what the Dockerfile copies."""
    sources = re.findall(r"^COPY (.+) \S+$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    (folder := tmp_path / "copy").mkdir()
    for name in " ".join(sources).split():
        assert f"!{name}\n" in (ROOT / ".dockerignore").read_text()
        if (ROOT / name).is_dir():
            shutil.copytree(
                ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        else:
            shutil.copy(ROOT / name, folder)
    return folder


def wheel_of(project):
    run(program("uv"), "build", "--wheel", "--out-dir", "dist", cwd=project)
    (wheel,) = project.glob("dist/*.whl")
    return wheel


def git_url_of(project):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "All"]):
        run(program("git"), *command, cwd=project.parent)
    return f"gadserve-client @ git+file://{project.parent}#subdirectory=client"


@pytest.mark.parametrize("requirement", [wheel_of, git_url_of])
def test_the_client_installs_alone_in_under_20_mb(copy, tmp_path, requirement):
    site = tmp_path / "site"
    install = ["pip", "install", "--python", sys.executable, "--target", site, "--compile-bytecode"]
    run(program("uv"), *install, requirement(copy / "client"), cwd=tmp_path)
    assert sum(path.stat().st_size for path in site.rglob("*")) < 20e6
    run(sys.executable, "-S", "-E", "-c", USE, cwd=site)


def test_the_server_s_wheel_holds_the_client_and_asks_no_index_for_it(copy):
    with zipfile.ZipFile(wheel_of(copy)) as wheel:
        names = set(wheel.namelist())
        metadata = wheel.read(next(name for name in names if name.endswith("METADATA"))).decode()
    assert not re.search(r"^Requires-Dist: gadserve", metadata, re.MULTILINE)
    pages = {
        "gadserve/integration/api/playground/page.js",
        "gadserve/commands/evaluation/page.html",
    }
    assert {"gadserve_client/helpers.py", "gadserve_client/py.typed", *pages} <= names
