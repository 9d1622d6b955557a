"""The policies of segmentation."""

import shutil
import subprocess
import sys

import msgspec
import pytest
from gadserve.rollout.settings import Settings
from gadserve.segmentation import Subject, segmentation_for

from tests.support.paths import ROOT


@pytest.mark.parametrize(
    ("subject", "policy", "horizon"),
    [
        (Subject("mask", "documents", None), "masking", 0),
        (Subject("auto", "program", 0), "masking", 0),
        (Subject("exact", "program", None), "exact", None),
        (Subject("auto", "program", None), "programs", 32),
        (Subject("auto", "documents", None), "fields", 32),
        (Subject("auto", "documents", 5), "free_text", 5),
        (Subject("auto", "choice", None), "free_text", None),
    ],
)
def test_a_request_gets_its_policy_and_so_does_the_scheduler(subject, policy, horizon):
    sent = Settings("grammar", 8, segmentation=segmentation_for(subject))
    received = msgspec.msgpack.decode(msgspec.msgpack.encode(sent), type=Settings).segmentation
    assert received == sent.segmentation
    assert (type(received).__module__, received.horizon) == (
        f"gadserve.segmentation.{policy}",
        horizon,
    )


BY_WORD = """
from msgspec import Struct


class Policy(Struct, frozen=True, tag="words"):
    horizon = None
    by_field = False

    @classmethod
    def for_subject(cls, subject):
        return cls() if subject.kind == "choice" else None

    def cuts(self, in_free_text, after, is_free):
        return after is not None and after.text.endswith(b" ")
"""
DRAW = """
import asyncio
from loadtest.harness.offline import Engine
from tests.support import toy


async def main():
    engine, model = Engine(toy.VOCABULARY), toy.scripted({"a x": 9, "b c": 1})
    (choice,) = await engine.answer(model, toy.choice_spec(["a c", "b c"]), temperature=0)
    print(toy.content(choice))
    await engine.constraints.sandbox.close()


asyncio.run(main())
"""


def test_a_new_policy_takes_one_file_and_one_line(tmp_path):
    """Settled word by word, the text cannot go back to "b c", as it would by default."""
    package = shutil.copytree(ROOT / "server/gadserve", tmp_path / "gadserve")
    (package / "segmentation/words.py").write_text(BY_WORD)
    listing = package / "segmentation/__init__.py"
    listing.write_text(listing.read_text().replace("_NAMES = (", '_NAMES = ("words", '))
    env = {"PYTHONPATH": f"{tmp_path}:{ROOT}"}
    assert subprocess.check_output([sys.executable, "-c", DRAW], env=env, text=True) == "a c\n"
