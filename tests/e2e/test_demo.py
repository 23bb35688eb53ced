import re
import subprocess
import sys

from tests.support.guides import steady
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
    shown = re.search(r"```console\n(.*?)```", (PROJECT / "README.md").read_text(), re.DOTALL)[1]
    assert steady(shown) in steady(re.sub(r" --kubeconfig \S+", "", demo.stdout))
    assert "stale-crd" in demo.stdout
    assert re.findall(r"^NAME +(OLD|NEW)\ncart +8080$", demo.stdout, re.MULTILINE) == ["OLD", "NEW"]
    assert "Gone: namespace/shop" in demo.stdout
