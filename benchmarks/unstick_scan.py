"""`unstick -A --dry-run` on a cluster with 300 CRDs, against `kubectl get` of each kind in turn.

Run it with: python -m benchmarks.unstick_scan
"""

import tempfile
import time
from pathlib import Path

from tests.support.builders import crd
from tests.support.plane import CRDS, ControlPlane
from tests.support.shell import Shell
from tests.support.stored import Objects
from tests.support.stuck import stick

GROUPS = [f"g{number}.example.com" for number in range(300)]


def main() -> None:
    with ControlPlane() as plane, tempfile.TemporaryDirectory() as home:
        sh = Shell(plane, Path(home))
        for group in GROUPS:
            plane.api("POST", CRDS, crd(group))
        for group in GROUPS:
            Objects(plane, group).apply("live")
        stick(Objects(plane, GROUPS[0]), "stuck")
        kinds = sh.kubectl("api-resources", "--verbs=list,delete", "-o", "name").out.split()

        def timed(*command: str, expect: int = 0) -> float:
            began = time.monotonic()
            sh.run(*command, expect=expect)
            return time.monotonic() - began

        # In turns, so that both meet the same load.
        baseline, scans = 0.0, []
        for third in kinds[::3], kinds[1::3], kinds[2::3]:
            baseline += sum(timed("kubectl", "get", kind, "-A") for kind in third)
            scans.append(timed("kubectl", "crdsafe", "unstick", "-A", "--dry-run", expect=3))
        scan = sorted(scans)[1]
        print(
            f"{len(kinds)} kinds: unstick {scan:.1f} s, kubectl {baseline:.1f} s, ratio {scan / baseline:.3f}"
        )


if __name__ == "__main__":
    main()
