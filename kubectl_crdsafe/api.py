"""The Python API: one function for each of the main commands.

They run in someone else's process, so none of them prints, asks, exits or handles a signal. A plan that is
blocked is returned, and a failure is raised.
"""

# ruff: noqa: F401 (`kubectl_crdsafe` takes the types that it exports from here too)
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Unpack

import orjson

from kubectl_crdsafe.clients.log import log
from kubectl_crdsafe.clients.temporary import temporary_root
from kubectl_crdsafe.core.console import SilentConsole
from kubectl_crdsafe.core.findings import AffectedObject, Finding, Rule, Severity, Unchecked
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.options import Names, PolicyOptions, listed, policy_of
from kubectl_crdsafe.core.plan import Action, CrdEntry, Outcome, Plan, SavedBackup, Verdict
from kubectl_crdsafe.core.steps import Step
from kubectl_crdsafe.errors import (
    ApiError,
    ClusterError,
    CrdsafeError,
    HelmError,
    InputError,
    InterruptError,
    UnreachableError,
)
from kubectl_crdsafe.features.apply.apply import DiffRequest
from kubectl_crdsafe.features.apply.apply import apply as apply_source
from kubectl_crdsafe.features.apply.apply import diff as plan_request
from kubectl_crdsafe.features.apply.migrate import crds_to_migrate
from kubectl_crdsafe.features.apply.migrate import migrate as migrate_crds
from kubectl_crdsafe.features.audit.state import AuditOptions, CrdStatus, Status
from kubectl_crdsafe.features.audit.status import read_status
from kubectl_crdsafe.features.gitops.diff import ReleasesRequest, diff_releases
from kubectl_crdsafe.features.gitops.report import ReleasePlan, ReleasesPlan
from kubectl_crdsafe.features.helm.repair import RepairRequest
from kubectl_crdsafe.features.helm.repair import repair as repair_release
from kubectl_crdsafe.features.helm.undo import release_undo
from kubectl_crdsafe.features.restore.backup import take_backup
from kubectl_crdsafe.features.restore.move import MoveOptions, restore_into
from kubectl_crdsafe.features.restore.move import move as move_objects
from kubectl_crdsafe.features.restore.restore import restore as restore_backup
from kubectl_crdsafe.features.restore.saved import RestoreOptions
from kubectl_crdsafe.features.unstick.decisions import Consent, UnstickOutcome
from kubectl_crdsafe.features.unstick.stuck import Scope
from kubectl_crdsafe.features.unstick.unstick import Request, check_request
from kubectl_crdsafe.features.unstick.unstick import unstick as clear_deletions
from kubectl_crdsafe.kube.connection import OBJECTS_PER_SECOND, Connection
from kubectl_crdsafe.kube.objects import ObjectName
from kubectl_crdsafe.releases.chart_request import ChartRequest, is_chart
from kubectl_crdsafe.releases.request import SourceRequest
from kubectl_crdsafe.schema.hits import Effect

if TYPE_CHECKING:
    from kubernetes.client import ApiClient

# The verbs that fall back on $CRDSAFE_POLICY.
_JUDGE_CRDS = ("diff", "apply", "restore", "migrate")
Paths = str | Path | Sequence[str | Path]


class Options(PolicyOptions, total=False):
    """The keywords that every function takes."""

    client: "ApiClient | None"
    kubeconfig: str | Path | None
    context: str | None
    namespace: str | None
    backup_dir: str | Path | None


class SourceOptions(Options, total=False):
    """The keywords of `diff` and `apply`."""

    files: Paths
    chart: str | Path | None
    release: str | None
    all_releases: bool
    installed_charts: Paths
    version: str | None
    repo: str | None
    plain_http: bool
    values: Mapping[str, Any] | Paths


def diff(
    *,
    gitops: str | Path | None = None,
    base: str | Path | None = None,
    terraform_plan: str | Path | None = None,
    rendered: str | Path | None = None,
    deployer: str | None = None,
    allow_lookup: bool = False,
    objects: Paths = (),
    baseline: str | Path | None = None,
    baseline_version: str | None = None,
    migrate: bool = False,
    ask_server: bool = False,
    output_dir: str | Path | None = None,
    **options: Unpack[SourceOptions],
) -> Plan:
    """Say what the CRDs in `files` or `chart` would change, and which objects they would hurt.

    It writes nothing. `release` names the Helm release that they are for. `values` is a mapping, or files.
    `objects` are manifests to check as well. With `baseline`, a chart or manifests, the comparison is with
    that, and no cluster is used. `migrate` plans to rewrite objects where a stored version is removed.
    `ask_server` adds the server's own verdict, which needs the right to patch CRDs. `rewrite` is one or more
    `CRD=JQ`, and the `objects` that it fixes are written to `output_dir`.

    With `gitops`, a checkout, `terraform_plan`, or `rendered` and its `deployer`, it judges what that
    deployer will do, and returns a `ReleasesPlan`. `base` or `baseline` is then an earlier revision, checkout
    or render. `allow_lookup` lets their charts and values read from the cluster.
    """
    with _calling("diff", options, dry_run=True, takes=SourceOptions) as invocation, ExitStack() as cleanup:
        if allow_lookup or {gitops, terraform_plan, base, rendered, deployer} != {None}:
            for_one = SourceOptions.__annotations__.keys() - Options.__annotations__.keys()
            if any((*map(options.get, for_one), baseline_version, migrate, output_dir)):
                problem = "gitops=, rendered= and terraform_plan= name the sources"
                raise InputError(problem, "Leave out the keywords for one.")
            named = map(_text, (gitops, terraform_plan, base, baseline, rendered, deployer))
            request = ReleasesRequest(*named, asks_server=ask_server, allows_lookup=allow_lookup)
            return diff_releases(invocation, request, listed(objects))
        source = _source(cleanup, options, has_baseline=bool(baseline))
        if baseline and (source.release or ask_server):
            raise InputError("baseline= uses no cluster", "Leave out release= and ask_server=.")
        old = _baseline(cleanup, str(baseline), baseline_version, options) if baseline else None
        folder = Path(output_dir) if output_dir else None
        wanted = DiffRequest(source, old, listed(objects), migrate, ask_server, folder)
        return plan_request(invocation, wanted)


def apply(*, migrate: bool = False, dry_run: bool = False, **options: Unpack[SourceOptions]) -> Outcome:
    """Check the CRDs in `files` or `chart` as `diff` does, back up the old ones, and apply them.

    With `release` alone, or `all_releases`, it brings the CRDs up to the charts that are installed.
    A plan that is blocked is returned, with nothing written: look at `outcome.plan.blockers`.
    """
    with (
        _calling("apply", options, dry_run=dry_run, takes=SourceOptions) as invocation,
        ExitStack() as cleanup,
    ):
        return finished(apply_source(invocation, _source(cleanup, options), migrate=migrate))


def status(
    crds: Names = (),
    *,
    release: str = "",
    check_objects: bool = False,
    installed_charts: Paths = (),
    **options: Unpack[Options],
) -> Status:
    """Audit the named CRDs, one Helm `release`, or everything. The result's `risks` are worst first.

    It writes nothing. `check_objects` validates every object. `installed_charts` are charts with subcharts
    that are in no Helm repository.
    """
    with _calling("status", options) as invocation:
        wanted = AuditOptions(release, check_objects, listed(installed_charts))
        return read_status(invocation, listed(crds), wanted)


def unstick(
    targets: Names = (),
    *,
    release: str = "",
    all_namespaces: bool = False,
    finalizers: Names = (),
    min_age: float = 60,
    timeout: float = 120,
    dry_run: bool = False,
    **options: Unpack[Options],
) -> UnstickOutcome:
    """Clear deletions that hang, with the least force. The result's `stuck` says whether any still does.

    It takes `targets` such as `namespace/shop`, or what a `release` left, or `all_namespaces`, or else
    everything that is stuck in the namespace. If `finalizers` are named, only those are removed, even if
    their controller may be there. It leaves deletions younger than `min_age` seconds, and waits `timeout`
    seconds for the rest to go.
    """
    with _calling("unstick", options, dry_run=dry_run) as invocation:
        if invocation.policy.exclude:
            raise InputError("unstick cannot exclude anything", "Name its targets instead.")
        if bool(targets) + bool(release) + all_namespaces > 1:
            raise InputError("targets, release= and all_namespaces= do not go together", "Give one of them.")
        check_request(listed(targets), listed(finalizers))
        scope = Scope(listed(targets), release, "" if all_namespaces else invocation.namespace)
        consent = Consent(invocation.policy, listed(finalizers), min_age)
        ended = clear_deletions(Request(scope, consent, timeout), invocation, lambda _: None)
        finished(ended.outcome)
        return ended


def backup(
    crds: Names = (), *, release: str = "", dependents: bool = False, **options: Unpack[Options]
) -> Outcome:
    """Save the named CRDs, or those of a Helm release, with all their objects, as `outcome.backups[0]`.

    With `dependents`, it also saves whatever Kubernetes would delete along with them.
    """
    with _calling("backup", options) as invocation:
        if bool(crds) == bool(release):
            raise InputError("cannot tell what to back up", "Give either CRD names or release=.")
        return finished(take_backup(invocation, listed(crds), release, dependents=dependents))


def restore(
    backup: str,
    *,
    rollback: bool = False,
    overwrite: bool = False,
    revive: bool = False,
    migrate: bool = False,
    into: str = "",
    jq: Names = (),
    rate: float = OBJECTS_PER_SECOND,
    dry_run: bool = False,
    **options: Unpack[Options],
) -> Outcome:
    """Bring back the CRDs, missing objects and pruned values of a backup, given by its ID or as `latest`.

    `rollback` also takes the Helm release back. `overwrite` also undoes later edits to objects. `revive` also
    brings back what was being deleted when it was saved. `migrate` migrates objects back where a saved CRD
    lacks a stored version. At most `rate` objects are written in a second. A plan that is blocked is
    returned, with nothing written.
    With `into`, the objects are created in that CRD instead, changed by the `jq` programs.
    """
    with _calling("restore", options, dry_run=dry_run) as invocation:
        if any((rollback, overwrite, revive, migrate)) if into else jq:
            problem = "into= goes with jq=, and not with rollback=, overwrite=, revive= or migrate="
            raise InputError(problem, "Leave one out.")
        if into:
            copying = MoveOptions(listed(jq), rate=_valid_rate(rate))
            return finished(restore_into(invocation, backup, into, copying))
        wanted = RestoreOptions(overwrite, revive, migrate, _valid_rate(rate))
        return finished(restore_backup(invocation, backup, wanted, release_undo if rollback else None))


def move(
    old: str,
    new: str,
    *,
    jq: Names = (),
    delete_source: bool = False,
    rate: float = OBJECTS_PER_SECOND,
    dry_run: bool = False,
    **options: Unpack[Options],
) -> Outcome:
    """Copy the objects of the CRD or API group `old` to `new`, changed by the `jq` programs.

    `delete_source` deletes each original once it has its twin.
    """
    with _calling("move", options, dry_run=dry_run) as invocation:
        wanted = MoveOptions(listed(jq), delete_source, rate=_valid_rate(rate))
        return finished(move_objects(invocation, old, new, wanted))


def repair(
    release: str,
    *,
    mark_failed: bool = False,
    revision: int | None = None,
    away_from: Names = (),
    dry_run: bool = False,
    **options: Unpack[Options],
) -> Outcome:
    """Fix the records of a Helm release that names versions or kinds which the cluster no longer serves.

    `mark_failed` also ends a revision that a dead Helm left pending. `revision` is an earlier one to fix
    too. `away_from` are apiVersions to leave although they are still served.
    """
    with _calling("repair", options, dry_run=dry_run) as invocation:
        wanted = RepairRequest(release, mark_failed, revision, listed(away_from))
        return finished(repair_release(invocation, wanted))


def migrate(
    crds: Names = (),
    *,
    release: str = "",
    all_crds: bool = False,
    rate: float = OBJECTS_PER_SECOND,
    always: bool = False,
    dry_run: bool = False,
    **options: Unpack[Options],
) -> Outcome:
    """Rewrite every object of the named CRDs at its storage version, then trim `storedVersions`.

    At most `rate` objects are written in a second. A plan that is blocked is returned, with nothing written.
    With `always`, the objects are rewritten whatever `storedVersions` says. In place of names, it takes the
    CRDs of a Helm `release`, or `all_crds`.
    """
    with _calling("migrate", options, dry_run=dry_run) as invocation:
        if bool(crds) + bool(release) + all_crds > 1:
            raise InputError("CRD names, release= and all_crds= do not go together", "Give one of them.")
        names = crds_to_migrate(invocation, listed(crds), release, all_crds=all_crds)
        return finished(migrate_crds(invocation, names, _valid_rate(rate), always=always))


@contextmanager
def _calling(
    verb: str, options: Options, *, dry_run: bool = False, takes: type = Options
) -> Iterator[Invocation]:
    # A misspelt `context` must not fall back to the current one.
    if unknown := options.keys() - takes.__annotations__.keys():
        raise TypeError(f"{verb}() got an unexpected keyword argument {min(unknown)!r}")
    connection = Connection(
        kubeconfig=str(options.get("kubeconfig") or ""),
        context=options.get("context") or "",
        namespace=options.get("namespace") or "",
        client=options.get("client"),
    )
    if connection.client is not None and (connection.kubeconfig or connection.context):
        raise InputError("client= already says which cluster to use", "Leave out kubeconfig= and context=.")
    if verb in _JUDGE_CRDS:
        options = {"policy": os.environ.get("CRDSAFE_POLICY"), **options}
    if options.get("expect_plan") is not None and verb not in ("diff", "apply"):
        raise InputError(f"{verb}() cannot hold to a digest", "Leave out expect_plan=.")
    backup_dir = options.get("backup_dir")
    invocation = Invocation(
        # The commands that a result suggests are for a person to paste.
        "kubectl crdsafe",
        verb,
        connection,
        SilentConsole(),
        policy_of(options),
        Path(backup_dir) if backup_dir else None,
        dry_run=dry_run,
        yes=True,
    )
    try:
        yield invocation
    finally:
        # Helm's private folder can hold credentials, and the caller's process may live for months.
        if "helm" in vars(invocation):
            invocation.helm.close()


def finished(outcome: Outcome) -> Outcome:
    """Raises what stopped a plan partway, with an account of what had been done by then."""
    if not outcome.error:
        return outcome
    outcome.error.outcome = outcome
    if isinstance(outcome.error, InterruptError):
        # A caller that handles errors must not swallow Ctrl-C with them.
        raise KeyboardInterrupt from outcome.error
    raise outcome.error


def _source(cleanup: ExitStack, options: SourceOptions, *, has_baseline: bool = False) -> SourceRequest:
    files, chart = listed(options.get("files", ())), options.get("chart")
    release, everything = options.get("release") or "", options.get("all_releases")
    charts = listed(options.get("installed_charts", ()))
    if everything or charts or (release and not (files or chart)):
        others = (files, chart, has_baseline, *map(options.get, ("values", "version", "repo")))
        if bool(release) == bool(everything) or any(others):
            problem = "the installed charts take no other source"
            raise InputError(problem, "Give release= or all_releases= alone.")
        return SourceRequest(release=release, installed=True, installed_charts=charts)
    if not (files or chart):
        raise InputError("no CRDs were named", "Give files=, chart=, release= or all_releases=.")
    if not (chart or has_baseline) and any(map(options.get, ("values", "version", "repo"))):
        raise InputError("values=, version= and repo= are for a chart", "Give chart=, or leave them out.")
    request = _chart(cleanup, str(chart), options.get("version"), options) if chart else None
    return SourceRequest(request, files, release)


def _baseline(
    cleanup: ExitStack, baseline: str, version: str | None, options: SourceOptions
) -> SourceRequest:
    if is_chart(baseline):
        return SourceRequest(_chart(cleanup, baseline, version, options))
    return SourceRequest(files=(baseline,))


def _chart(cleanup: ExitStack, reference: str, version: str | None, options: SourceOptions) -> ChartRequest:
    values = options.get("values", ())
    if isinstance(values, Mapping):
        # Not on Helm's command line, where any user of the machine could read them.
        path = Path(
            cleanup.enter_context(TemporaryDirectory(prefix="crdsafe-", dir=temporary_root())), "values.json"
        )
        try:
            path.write_bytes(orjson.dumps(dict(values)))
        except TypeError as error:
            raise InputError(f"cannot use values=: {error}", "Give only what JSON can hold.") from error
        values = path
    flags = tuple(f"--values={path}" for path in listed(values))
    repo, plain_http = options.get("repo"), options.get("plain_http", False)
    return ChartRequest.located(reference, version, repo, plain_http, flags)


def _valid_rate(rate: float) -> float:
    if not rate >= 1:
        raise InputError(f"rate cannot be {rate}", "Give at least 1 object a second.")
    return rate


def _text(path: str | Path | None) -> str | None:
    return None if path is None else str(path)
