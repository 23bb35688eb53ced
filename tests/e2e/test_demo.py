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
    printed = steady(re.sub(r" --kubeconfig \S+", "", demo.stdout))
    blocks = re.findall(r"```console\n(.*?)```", (PROJECT / "README.md").read_text(), re.DOTALL)
    assert len(blocks) >= 2
    for shown in blocks:
        assert steady(shown) in printed
    assert re.search(r"value-lost +\.spec\.legacyPort is gone from 2 objects", printed)
    assert "Done: 1 CRD updated. Counted 3 objects, and others changed none meanwhile." in printed
    assert "Use this one in its place" not in printed
    assert len(re.findall(r"Saved a backup\. To undo: .* --rollback\n", printed)) >= 2
    assert "stale-crd" in printed
    assert re.findall(r"^NAME +(OLD|NEW)\ncart +8080$", printed, re.MULTILINE) == ["OLD", "OLD", "NEW"]
    assert "Gone: namespace/shop" in printed
