"""crdsafe loads only parts of the `kubernetes` package, so a new release of that could break it."""

import subprocess
import sys

import pytest

from tests.support.builders import crd


@pytest.mark.long
def test_the_newest_client_connects_while_half_loaded(sh, group, tmp_path):
    newest = tmp_path / "newest"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", "--target", newest, "kubernetes"], check=True
    )
    sh.apply(crd(group))
    env = {"PYTHONPATH": str(newest), "PYTHONVERBOSE": "1"}

    done = sh.crdsafe("status", f"widgets.{group}", "-o", "json", env=env)

    assert [found["name"] for found in done.json()["crds"]] == [f"widgets.{group}"]
    assert f"{newest}/kubernetes/client/rest.py" in done.err
    assert "import 'pydantic'" not in done.err
