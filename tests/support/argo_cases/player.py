"""Plays one case: the first sync, the live objects, the edits, the gate, and then Argo CD."""

import json
import time
import traceback

from tests.support.argo_cases.checkout import Checkout
from tests.support.argo_cases.deployer import Deployer, UnfinishedError
from tests.support.argo_cases.generate import case
from tests.support.argo_cases.objects import DECLARED, Widgets
from tests.support.argo_cases.tree import CRD, NAMESPACE
from tests.support.argo_cases.verdicts import Result
from tests.support.plane import CRDS
from tests.support.shell import Shell


class _LostError(Exception):
    """Nothing that Argo CD does from here on can change the verdict."""


def play(plane, home, seed, dry_run):
    """Leaves the checkout, the gate's report and the Applications' last state in `home`."""
    sh = Shell(plane, home)
    checkout = Checkout(sh)
    drawn = case(seed, checkout.url)
    result = Result(drawn, dry_run=drawn.lot < dry_run)
    deployer, widgets = Deployer(plane, drawn.before, drawn.after), Widgets(plane, drawn.before)
    try:
        checkout.write(drawn.before)
        checkout.push("Start")
        _prepare(plane, drawn.before)
        deployer.install(drawn.before)
        widgets.create()
        checkout.write(drawn.after)
        _gate(sh, checkout, result)
        checkout.push("; ".join(drawn.edits))
        _deploy(deployer, widgets, result)
    except Exception:
        result.error = traceback.format_exc(limit=-2)
    (home / "applications.json").write_text(json.dumps(deployer.live(), indent=1))
    deployer.clear()
    # Every CRD makes each sync of the other cases slower.
    plane.request("DELETE", widgets.crd_path)
    return result


def _prepare(plane, tree):
    """What is there before Argo CD."""
    for name in [tree.home] if tree.paths(NAMESPACE) else [tree.home, tree.team]:
        plane.api("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
    if tree.source.get("helm", {}).get("skipCrds"):
        plane.api("POST", CRDS, tree.new_crd())


def _gate(sh, checkout, result):
    flags = "--gitops", checkout.folder / "cluster", "--base", "origin/main", "-o", "json"
    done = sh.crdsafe("diff", *flags, *["--dry-run=server"] * result.dry_run, expect=None)
    (sh.home / "report.json").write_text(done.out)
    result.code = done.code
    if done.code in (0, 3):
        result.rules = sorted(done.findings("block"))
    else:
        result.error = done.err or done.out


def _deploy(deployer, widgets, result):
    seen = []

    def watch():
        widgets.collect_garbage()
        if not seen and widgets.losses().keys() - {DECLARED}:
            seen.append(time.monotonic())
        # A moment more lets most syncs end, and so say what they did.
        if seen and time.monotonic() - seen[0] > 3:
            raise _LostError

    before, deployer.meanwhile = result.case.before, watch
    # Where any sync at all may lose something, one that the edits did not cause would prove nothing.
    marks = (before.files[path]["metadata"].get("annotations", {}) for path in before.paths(CRD))
    has_hook = any(key.endswith("/hook") for each in marks for key in each)
    try:
        deployer.update(before, result.case.after, even_if_synced=not has_hook)
    except _LostError:
        pass
    except UnfinishedError as error:
        result.unfinished = str(error)
    widgets.await_schema()
    result.losses, result.endings = widgets.losses(), deployer.endings
    if not deployer.still_declares_widget():
        result.losses.pop(DECLARED, None)
