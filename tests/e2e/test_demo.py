import re
import subprocess
import sys

from tests.support.shell import PROJECT


def test_the_demo_runs_and_prints_what_the_readme_shows():
    demo = subprocess.run(
        [sys.executable, "-m", "examples.demo"],
        cwd=PROJECT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )

    assert demo.returncode == 0, demo.stdout
    assert (
        re.search(r"```console\n(.*?)```", (PROJECT / "README.md").read_text(), re.DOTALL)[1] in demo.stdout
    )
    assert re.search(r"^cart +8080$", demo.stdout, re.MULTILINE)
    assert "Gone: namespace/shop" in demo.stdout
