"""How a stored revision is edited so that Helm can look up all its objects again."""

from collections.abc import Sequence

from kubectl_crdsafe.codec.stored_manifest import with_api_versions
from kubectl_crdsafe.core.model.findings import Finding, Severity
from kubectl_crdsafe.crds.model.helm_command import EditRelease
from kubectl_crdsafe.crds.model.unserved import UnservedKind
from kubectl_crdsafe.crds.rules.release_state import RELEASE_WEDGED
from kubectl_crdsafe.kube.objects import Resource
from kubectl_crdsafe.kube.release import Release
from kubectl_crdsafe.words import counted, some_of


def mending(record: Release, unserved: Sequence[UnservedKind], holder: Resource) -> EditRelease:
    moves = {
        (kind.api_version, kind.kind): kind.served_as.api_version if kind.served_as else None
        for kind in unserved
    }
    hooks = [hook | {"manifest": with_api_versions(hook["manifest"], moves)} for hook in record.hooks]
    count = sum(len(kind.objects) for kind in unserved)
    return EditRelease(
        record,
        with_api_versions(record.manifest, moves),
        f"mend {counted(count, 'object')} of revision {record.revision}",
        holder,
        [hook for hook in hooks if hook["manifest"]] if hooks != record.hooks else None,
    )


def mending_finding(unserved: UnservedKind) -> Finding:
    what = f"{unserved.kind} {some_of(unserved.objects)}"
    if served := unserved.served_as:
        message = f"{what} will be recorded as {served.api_version}, in place of {unserved.api_version}"
        remedy = (
            f"Only the apiVersion changes. The next upgrade needs a chart that renders {served.api_version}."
        )
    else:
        message, remedy = (
            f"{what} will be dropped from the record, as the cluster no longer has that kind",
            "",
        )
    return Finding(RELEASE_WEDGED, Severity.WARN, unserved.crd.name if unserved.crd else "", message, remedy)
