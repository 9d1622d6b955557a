"""The simulation runs vLLM's engine core a step ahead, over our real scheduler and adapter."""

import json
import subprocess
import sys

from tests.loadtest.test_loadtest import needs_data


@needs_data
def test_sequels_reach_the_device_and_spare_most_steps():
    """The limit is of simulated time alone. The device replays by the drafts that it was left."""
    command = ["loadtest.pace", "--json", "--loads", "repeated", "--clients", "1"]
    run = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    cell = json.loads(run.stdout.splitlines()[-1])
    assert cell["simulated"] and cell["limit"] > 1 / (0.006 * cell["tokens"] / 4)
