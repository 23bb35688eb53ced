"""Looks at the CRDs once Helm is done, since a hook or an automatic rollback may have changed them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from kubectl_crdsafe.clients.backups.store import as_found, manifests, saved_crds
from kubectl_crdsafe.clients.cluster import Patch, concurrently
from kubectl_crdsafe.core.findings import Finding
from kubectl_crdsafe.core.run import Run, perform, recover
from kubectl_crdsafe.core.steps import Step
from kubectl_crdsafe.crds.compare import spec_changes
from kubectl_crdsafe.crds.harm import harm_to
from kubectl_crdsafe.crds.live import may_have_objects
from kubectl_crdsafe.errors import ApiError, ClusterError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.backup import Holds
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.markers import DEFAULT_KEEP, is_kept, refuses_keep
from kubectl_crdsafe.kube.objects import CRDS, Json, ObjectName
from kubectl_crdsafe.schema.diff import same_spec
from kubectl_crdsafe.schema.hits import Effect
from kubectl_crdsafe.words import counted, some_of


@frozen
class VerifyCrds(Step):
    """Check that each CRD is still there, lists, has its keep mark, and is the one that was checked."""

    action = "verify"
    routine = True
    crds: tuple[Crd, ...]
    # What Helm is expected to leave in place of some of them.
    checked: tuple[Crd, ...] = ()

    @property
    def target(self) -> str:
        return ",".join(crd.name for crd in self.crds)

    def describe(self) -> str:
        return f"verify {counted(len(self.crds), 'CRD')}"


@perform.register
def _verify(step: VerifyCrds, run: Run) -> None:
    if problems := _problems(step, _read(step, run), run):
        raise ClusterError("\n".join(problems), _way_back(run))


@recover.register
def _verify_after_failure(step: VerifyCrds, run: Run) -> None:
    lives = _read(step, run)
    _say_how_things_stand(step, lives, run)
    if run.helm.has_run and (problems := _problems(step, lives, run)):
        run.console.note("\n".join((*(f"error: {problem}" for problem in problems), _way_back(run))))


def _read(step: VerifyCrds, run: Run) -> list[Crd | None]:
    lives = run.cluster.crds(crd.name for crd in step.crds)
    return [lives.get(crd.name) for crd in step.crds]


def _way_back(run: Run) -> str:
    if not run.backups:
        return f"This run saved nothing. Look for an earlier backup with: {run.program} backup --list"
    return f"To bring back what was saved: {run.backups[-1].undo_command}"


def _problems(step: VerifyCrds, lives: list[Crd | None], run: Run) -> list[str]:
    checked = {crd.name: crd for crd in step.checked}

    def look(pair: tuple[Crd, Crd | None]) -> list[str]:
        planned, live = pair
        before = run.crds.get(planned.name, planned)
        if "uid" not in before.metadata and live is None:
            # A hook that was left for Helm to create, and Helm did not get that far.
            return []
        if live is None or live.terminating:
            return [f"{planned.name} was deleted"]
        if before.metadata.get("uid") not in (None, live.metadata["uid"]):
            return [f"{planned.name} was deleted and created again"]
        _put_keep_back(before, live, run)
        expected = checked.get(planned.name, planned)
        is_known = "uid" not in planned.metadata or any(same_spec(live, crd) for crd in (before, expected))
        harm = () if is_known else _unchecked_harm(planned, expected, live, run)
        return [*harm, *_list_failure(live, run)]

    return [problem for found in concurrently(look, zip(step.crds, lives, strict=True)) for problem in found]


def _put_keep_back(before: Crd, live: Crd, run: Run) -> None:
    """Helm wipes the mark under `--force`, and when a chart stops stating it."""
    marks = {key: before.annotations.get(key) for key in DEFAULT_KEEP}
    is_as_before = all(live.annotations.get(key) == value for key, value in marks.items())
    if is_kept(before.manifest) and not (is_as_before or refuses_keep(live.manifest)):
        patch = {"metadata": {"uid": live.metadata["uid"], "annotations": marks}}
        run.cluster.patch(CRDS, ObjectName("", live.name), Patch.MERGE, patch)


def _list_failure(live: Crd, run: Run) -> Iterator[str]:
    try:
        if version := live.readable_version:
            next(run.cluster.list(live.resource(version), metadata_only=True, page_size=1), None)
    except ClusterError as error:
        # Without --wait, the controller behind a conversion webhook may simply not be up yet.
        if live.conversion_webhook is None and not (isinstance(error, ApiError) and error.status == 403):
            yield error.problem
        else:
            run.console.note(f"Not verified: {error.problem}")


def _unchecked_harm(planned: Crd, expected: Crd, live: Crd, run: Run) -> Iterator[str]:
    """The saved objects that the CRD which is really there makes invalid. What it erases is the count's."""
    backup = as_found(run.saved.backup) if run.saved else None
    old = saved_crds(backup).get(planned.name, planned) if backup else planned
    files = [f for f in (backup.object_files if backup else ()) if f.resource.qualified_name == old.name]

    def harm(new: Crd) -> list[Finding]:
        objects: Iterable[Json] | None = ()
        if backup and any(file.holds is Holds.ALL_OBJECTS for file in files):
            objects = manifests(backup, files[0])
        elif may_have_objects(run.cluster, live):
            objects = None
        return [finding for finding in harm_to(objects, old, new, run.cluster.minor) if finding.blocks]

    foreseen = {(f.rule.id, f.path, f.objects) for f in harm(expected)}
    findings = [f for f in harm(live) if (f.rule.id, f.path, f.objects) not in foreseen]
    for finding in findings:
        if {found.effect for found in finding.objects} != {Effect.LOSES_DATA}:
            run.findings.append(replace(finding, remedy=_way_back(run)))
    if findings:
        yield f"{live.name} was changed while Helm ran, and is not what was checked"
    elif spec_changes(expected, live.with_spec(conversion=expected.spec.get("conversion")))[0]:
        run.console.note(f"{live.name} was changed while Helm ran. That makes none of its objects invalid.")


def _say_how_things_stand(step: VerifyCrds, lives: list[Crd | None], run: Run) -> None:
    states = defaultdict(list)
    for planned, live in zip(step.crds, lives, strict=True):
        written = run.crds.get(planned.name)
        if live is None or live.terminating:
            state = "absent"
        elif written and written.spec != planned.spec:
            state = "at the new version" if live.spec == written.spec else "changed again by Helm"
        else:
            state = "as before" if live.spec == planned.spec else "changed by Helm"
        states[state].append(planned.name)
    for state, names in states.items():
        run.console.note(f"{counted(len(names), 'CRD')} {state}: {some_of(names)}")
