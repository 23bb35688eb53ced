"""A few generated edits of Applications, beside the real Argo CD. `make argo` plays a hundred."""

import pytest

from tests.support import argo

pytestmark = pytest.mark.long


def test_the_gate_passes_no_loss(tmp_path):
    """The run also fails if none of its cases loses anything."""
    arguments = "--seed=7", "--cases=6", f"--keep={tmp_path}", "--verbose"

    done = argo.python_isolated(
        "-m", "tests.support.argo_cases", *arguments, capture_output=True, text=True, timeout=900
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert ": passed\n" in done.stdout, "the gate blocked every case, so this shows nothing"
