"""`make argo`: plays many cases beside one Argo CD, and lists each in which the gate was wrong."""

import argparse
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support import argo, binaries
from tests.support.argo_cases.player import play
from tests.support.argo_cases.verdicts import NOTABLE, failures, summary
from tests.support.plane import ControlPlane
from tests.support.shell import Shell


def _play(plane, scratch, seed, options):
    home, kept = scratch / str(seed), options.keep / str(seed)
    result = play(plane, home, seed, options.dry_run)
    shutil.rmtree(kept, ignore_errors=True)
    if result.verdict in NOTABLE or options.verbose:
        print(f"{result.account()}\n", flush=True)
        shutil.copytree(home, kept, ignore=lambda at, _: ("bin", ".cache", ".kube") * (Path(at) == home))
        (kept / "account.txt").write_text(f"{result.account()}\n")
    return result


def _run(options):
    with tempfile.TemporaryDirectory(prefix="crdsafe-argo-") as folder, ControlPlane() as plane:
        scratch = Path(folder)
        # Argo CD 3.4 comes with Helm 3.
        sh = Shell(plane, scratch / "argocd", binaries.HELM_VERSIONS[0])
        sh.env |= {"ARGOCD_SYNC_WAVE_DELAY": "0", "ARGOCD_RECONCILIATION_TIMEOUT": "1h"}
        with argo.ArgoCd(sh, options.tracking), ThreadPoolExecutor(options.workers) as pool:
            # A parent prunes in the foreground, for which the garbage collector must know Applications.
            plane.restart_controllers()
            seeds = range(options.seed, options.seed + options.cases)
            return list(pool.map(lambda seed: _play(plane, scratch, seed, options), seeds))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, required=True)
    parser.add_argument("--seed", type=int, required=True, help="of the first case; the rest count up")
    parser.add_argument("--keep", type=Path, required=True, help="gets a folder for each case that is listed")
    parser.add_argument("--dry-run", type=int, default=0, help="percentage of cases with --dry-run=server")
    parser.add_argument(
        "--tracking", choices=("annotation", "label", "annotation+label"), default="annotation"
    )
    parser.add_argument("--workers", type=int, default=6)
    parser.add_argument("--verbose", action="store_true", help="list and keep every case")
    options = parser.parse_args()
    if not argo.is_isolated():
        keep = f"--keep={options.keep.absolute()}"
        return argo.python_isolated("-m", __package__, *sys.argv[1:], keep).returncode
    results = _run(options)
    print("\n".join(summary(results)))
    print(f"The cases that are listed above are kept in {options.keep}.", flush=True)
    return "; ".join(f"Failed: {reason}" for reason in failures(results)) or 0


if __name__ == "__main__":
    sys.exit(main())
