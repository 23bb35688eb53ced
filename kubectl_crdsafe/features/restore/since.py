"""`backup --compare`: what has become of a backup's objects, for a change that crdsafe did not make itself.

They are read at the version that they were saved at, which shows what a new converter has lost. Unlike the
count after crdsafe's own work, it knows of no plan, and so cannot tell a loss from someone's edit.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from kubectl_crdsafe.clients.backups.store import backup_root, choose, manifests, read_listing, verify
from kubectl_crdsafe.clients.cluster import Cluster, identity_of
from kubectl_crdsafe.core.carry_out import carry_out
from kubectl_crdsafe.core.count import paired
from kubectl_crdsafe.core.findings import Finding, Severity
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.losses import VALUE_LOST
from kubectl_crdsafe.core.plan import Action, CrdEntry, Outcome, Plan
from kubectl_crdsafe.crds.evidence import Tally, with_objects
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.restore.findings import other_cluster
from kubectl_crdsafe.kube.backup import Backup, BackupFile, Holds
from kubectl_crdsafe.kube.objects import Json, ObjectName, format_path
from kubectl_crdsafe.schema.round_trip import RoundTrip
from kubectl_crdsafe.words import counted


def compare_backup(invocation: Invocation, wanted: str) -> Outcome:
    cluster, here = invocation.cluster, identity_of(invocation.cluster)
    backup = choose(read_listing(backup_root(invocation.backup_dir)), wanted, here)
    verify(backup)
    whole = (file for file in backup.files if file.holds is Holds.ALL_OBJECTS)
    files = [file for file in whole if not invocation.policy.excludes(file.resource.qualified_name)]
    if not files:
        raise InputError(f"backup {backup.id} holds no CRD's objects to compare", "Give the ID of another.")
    plan = Plan(invocation.heading()).adding(invocation.policy, other_cluster(backup, here))
    if not plan.blockers:
        note = f"compared with backup {backup.id}"
        entries = (
            CrdEntry(file.resource.qualified_name, Action.UNCHANGED, objects_checked=file.count, note=note)
            for file in files
        )
        findings = (found for file in files for found in _findings(cluster, backup, file))
        plan = Plan(plan.heading, tuple(entries), plan.findings).adding(invocation.policy, findings)
        compared = counted(sum(file.count for file in files), "object")
        plan = replace(plan, conclusion=f"Compared {compared} with the backup: {_result(plan.findings)}.")
    return carry_out(plan, invocation)


def _result(findings: Iterable[Finding]) -> str:
    severities = {found.severity for found in findings if found.rule is VALUE_LOST}
    if Severity.BLOCK in severities:
        return "objects or values are gone"
    return "nothing is gone, but values have changed" if severities else "nothing is gone"


def _findings(cluster: Cluster, backup: Backup, file: BackupFile) -> Iterator[Finding]:
    name, version = file.resource.qualified_name, file.resource.version
    crd = cluster.crd(name)
    if crd and version not in crd.served_versions:
        problem = f"{name} no longer serves {version}, so its objects cannot be compared"
        raise InputError(problem, f"To compare the others, add: --exclude {name}")
    pairs = paired(manifests(backup, file), iter(cluster.list(file.resource) if crd else ()))
    remedy = f"Unless that was meant, {backup.folder / file.path} has what was there.\n"
    for (path, is_gone), tally in _differences(RoundTrip(crd, version), pairs).items():
        objects = counted(tally.count, "object")
        message = f"{path} {'is gone from' if is_gone else 'has changed in'} {objects}"
        message = message if path else f"{objects} {'is' if tally.count == 1 else 'are'} gone"
        severity = Severity.BLOCK if is_gone else Severity.WARN
        yield with_objects(Finding(VALUE_LOST, severity, name, message, remedy, version, path), tally)


def _differences(trip: RoundTrip, pairs: Iterable[tuple[Json, Json | None]]) -> dict[tuple[str, bool], Tally]:
    """By path, and by whether the value is gone. The empty path stands for the whole object."""
    tallies: defaultdict[tuple[str, bool], Tally] = defaultdict(Tally)
    for saved, live in pairs:
        hits = trip.losses(saved, live) if live else []
        gone = set(trip.dropped(saved, live) if live and hits else ())
        keys = [
            (format_path(h.schema_path), h in gone) for h in hits if h.path[0] not in ("status", "metadata")
        ]
        for key in dict.fromkeys(keys if live else [("", True)]):
            tallies[key].add(ObjectName.of(saved))
    return tallies
