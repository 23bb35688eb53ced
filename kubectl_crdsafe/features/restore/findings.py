"""What a restore finds: about the backup, and about each object that it restores or leaves.

A backup can hold thousands of objects, so there is one finding for all of a kind that fare alike.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from kubectl_crdsafe.core.findings import MAX_LISTED_OBJECTS, AffectedObject, Finding, Rule, Severity, rule
from kubectl_crdsafe.crds.rules.provenance import FOREIGN_OWNER
from kubectl_crdsafe.crds.rules.state import RULE_LIFTED
from kubectl_crdsafe.features.restore.saved import BackupComparison, RestoreAction, SavedObject
from kubectl_crdsafe.kube.backup import Backup, ClusterIdentity
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.words import counted

_OVERWRITE = "--overwrite makes them what the backup holds."

OTHER_CLUSTER = rule(
    "other-cluster",
    Severity.BLOCK,
    "The backup was taken from another cluster",
    """Clusters are told apart by the uid of their kube-system namespace, or where that cannot be read, by
    their address. The usual cause is the wrong context. Waive it to restore into a rebuilt cluster.""",
)


def other_cluster(backup: Backup, cluster: ClusterIdentity) -> Iterator[Finding]:
    if not backup.cluster.is_same(cluster):
        theirs = f"{backup.cluster.context} at {backup.cluster.server}"
        message = f"backup {backup.id} is of another cluster: {theirs}"
        yield Finding(OTHER_CLUSTER, Severity.BLOCK, "", message, "Check the context.")


def owner_may_revert(finding: Finding) -> Finding:
    """Words a finding about the CRD's owner for a restore, where it only warns."""
    if finding.rule is not FOREIGN_OWNER:
        return finding
    return replace(finding, remedy="Roll it back there too, or it will apply its own copy again.")


NAMESPACE_MISSING = rule(
    "namespace-missing",
    Severity.BLOCK,
    "A saved object's namespace is gone, or is being deleted",
    """A restore does not make up a namespace, since a bare one would lack the labels, quotas and policies
    that the old one had. Create it first. With a waiver, the other objects are restored without these.""",
)
SAVED_VERSION_NOT_SERVED = rule(
    "saved-version-not-served",
    Severity.BLOCK,
    "The cluster does not serve the kind or version that objects were saved at",
    """The backup holds these objects but not their CRD, and crdsafe never invents a conversion. Install a
    CRD that serves the version first. With a waiver, the other objects are restored without these.""",
)
WAS_BEING_DELETED = rule(
    "was-being-deleted",
    Severity.WARN,
    "An object or CRD was already being deleted when it was saved",
    """Someone had asked for it to go, so a restore leaves it gone. --revive creates it again, with its
    finalizers and without its deletion timestamp.""",
)


def crd_left_out(crd: Crd) -> Finding:
    message = "the CRD was being deleted when it was saved, and is left out with its objects"
    return Finding(WAS_BEING_DELETED, Severity.WARN, crd.name, message, "--revive brings it back.")


IS_BEING_DELETED = rule(
    "is-being-deleted",
    Severity.WARN,
    "A saved object is being deleted now",
    "A deletion cannot be called off. Once the object is gone, the same restore creates it again.",
)
EDITS_KEPT = rule(
    "edits-kept",
    Severity.WARN,
    "An object differs from the backup in ways that a restore leaves alone",
    """A restore takes back only what the command or a schema did, and only in the object that was saved.
    It leaves other edits, objects that were created anew under the same name, and pruned values whose
    list item can no longer be recognised. --overwrite makes such objects what the backup holds.""",
)
OBJECT_OVERWRITTEN = rule(
    "object-overwritten",
    Severity.WARN,
    "--overwrite undoes the edits made to an object since the backup",
    """Its content, status, labels and annotations become those in the backup. The restore saves the
    object first, so this can be undone in turn.""",
)
OWNER_MISSING = rule(
    "owner-missing",
    Severity.WARN,
    "A restored object's owner is in neither the backup nor the cluster",
    """The object is created without that owner reference, since the garbage collector would otherwise
    delete it again within seconds. To keep the reference, bring the owner back first.""",
)
CREATE_REFUSED = rule(
    "create-refused",
    Severity.WARN,
    "The server refused a saved object in a dry run",
    """The object may fail a check that cannot be lifted, or an admission webhook may want something that
    the restore has yet to create. The restore tries it anyway, goes on with the others, and names it if
    it fails. Up to 100 objects of each kind are tried.""",
)
VALUES_LEFT_OUT = rule(
    "values-left-out",
    Severity.WARN,
    "A saved value cannot come back, since the saved CRD has no place for it",
    """Someone set it in a field that the command had added, while that ran or between two of its tries. The
    backup still holds the value.""",
)
OBJECT_RESTORED = rule(
    "object-restored",
    Severity.INFO,
    "A missing object, or a value that a schema pruned, comes back",
    "A missing object gets a new uid, its saved status, and references to its owners' present uids.",
)

_BY_ACTION = {
    RestoreAction.CREATE: (OBJECT_RESTORED, "{} to create", ""),
    RestoreAction.FIX: (OBJECT_RESTORED, "{} to get values back", ""),
    RestoreAction.OVERWRITE: (OBJECT_OVERWRITTEN, "the edits made since to {} are undone", ""),
    RestoreAction.EDITED: (EDITS_KEPT, "the edits made since to {} are kept", _OVERWRITE),
    RestoreAction.REPLACED: (EDITS_KEPT, "{} created anew under the same name, and left alone", _OVERWRITE),
    RestoreAction.WAS_BEING_DELETED: (
        WAS_BEING_DELETED,
        "{} being deleted at the time, and left out",
        "--revive brings them back.",
    ),
    RestoreAction.IS_BEING_DELETED: (
        IS_BEING_DELETED,
        "{} being deleted now",
        "Restore again once they are gone.",
    ),
    RestoreAction.NO_NAMESPACE: (
        NAMESPACE_MISSING,
        "there is no namespace to create {} in",
        "Create it first.",
    ),
    RestoreAction.NOT_SERVED: (
        SAVED_VERSION_NOT_SERVED,
        "the version of {} is not served",
        "Install its CRD first.",
    ),
}


def object_findings(survey: BackupComparison) -> Iterator[Finding]:
    for action, wording in _BY_ACTION.items():
        alike = (saved for saved in survey.objects if saved.action is action)
        yield from _findings(*wording, alike, lambda saved: saved.recovered)
    message = "pruned values of {} stay lost, as their list items were edited or removed"
    unplaced = (saved for saved in survey.objects if saved.unplaced)
    yield from _findings(EDITS_KEPT, message, _OVERWRITE, unplaced, lambda saved: saved.unplaced)
    for path in sorted({path for saved in survey.objects for path in saved.left_out}):
        message = f"{{}} cannot get {path} back, since the saved CRD has no place for it"
        lacking = (saved for saved in survey.objects if path in saved.left_out)
        yield from _findings(VALUES_LEFT_OUT, message, "The backup still holds it.", lacking)
    message = "checks of the CRD could refuse what was saved of {}, and are lifted for that write"
    hindered = (saved for saved in survey.objects if saved.action.writes and saved.in_the_way)
    yield from _findings(RULE_LIFTED, message, "", hindered, lambda saved: saved.recovered)
    for name in survey.orphaned_crds:
        yield Finding(OWNER_MISSING, Severity.WARN, name, "the CRD comes back without an owner that is gone")
    yield from _findings(OWNER_MISSING, "{} to create without an owner that is gone", "", survey.orphans)
    for reason in sorted({reason for _, reason in survey.refused}):
        message = f"the server refuses {{}} as things stand ({reason})"
        refused = (saved for saved, why in survey.refused if why == reason)
        yield from _findings(CREATE_REFUSED, message, "", refused)


def _findings(
    found: Rule,
    message: str,
    remedy: str,
    objects: Iterable[SavedObject],
    paths: Callable[[SavedObject], tuple[str, ...]] = lambda saved: (),
) -> Iterator[Finding]:
    """One for each kind. `{}` in the message stands for the count."""
    by_kind = defaultdict(list)
    for saved in objects:
        by_kind[saved.kind.resource].append(saved)
    for resource, group in by_kind.items():
        listed = [AffectedObject(s.name, next(iter(paths(s)), "")) for s in group[:MAX_LISTED_OBJECTS]]
        worded = message.replace("{}", counted(len(group), "object"))
        finding = Finding(found, found.severity, resource.qualified_name, worded, remedy, resource.version)
        yield replace(finding, object_count=len(group), objects=tuple(listed))
