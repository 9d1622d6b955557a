"""A real, throw-away PostgreSQL. Import the `postgres` fixture to use it."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest


def _programs() -> Path:
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    if initdb := next(filter(None, found), None):
        return Path(initdb).resolve().parent
    reason = "PostgreSQL is not installed (apt-get install postgresql)"
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def postgres() -> Iterator[str]:
    """Yield the connection string of a superuser. The server listens on a unix socket alone."""
    programs = _programs()
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    # Not tmp_path: another user cannot enter it, and a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="gad-pg-") as folder:
        if user:
            shutil.chown(folder, user)

        def run(program: str, *arguments: str) -> None:
            command = [str(programs / program), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run(
            "initdb",
            "--username=gad",
            "--auth=trust",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
        )
        options = f"-c listen_addresses='' -c unix_socket_directories={folder} -c fsync=off"
        run("pg_ctl", "start", "--wait", "--log", f"{folder}/log", "--options", options)
        try:
            yield f"host={folder} user=gad dbname=postgres"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
