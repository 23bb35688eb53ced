import subprocess
import sys
from pathlib import Path

import pytest

FULL = Path("/dev/full")


@pytest.mark.skipif(not FULL.exists(), reason="needs /dev/full")
def test_output_that_cannot_be_written_is_one_error():
    command = [Path(sys.executable).with_name("kubectl-crdsafe"), "explain", "field-removed"]
    with FULL.open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, env={})

    assert done.returncode == 1
    assert done.stderr.splitlines() == [
        "error: cannot go on: [Errno 28] No space left on device",
        "Check the free space and permissions of what it writes to, then run the command again.",
    ]
