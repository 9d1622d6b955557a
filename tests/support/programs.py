"""Programs that some tests need, and a machine may lack."""

import os
import shutil

import pytest


def program(name):
    """Return the program's path. Without it the test is skipped, or fails in CI."""
    if path := shutil.which(name):
        return path
    if os.environ.get("CI"):
        pytest.fail(f"{name} is not on PATH")
    pytest.skip(f"{name} is not on PATH")
