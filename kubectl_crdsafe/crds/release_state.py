"""Names what would make Helm fail on a stored release, with the command that mends it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from kubectl_crdsafe.clients.release_store import ReleaseStore
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.model.findings import Finding
from kubectl_crdsafe.crds.read.render import documents_of
from kubectl_crdsafe.crds.read.unserved import ServedKinds
from kubectl_crdsafe.crds.rules.release_state import unfinished, wedged
from kubectl_crdsafe.errors import HelmError
from kubectl_crdsafe.kube.objects import Document, ObjectName


def wedge_findings(
    invocation: Invocation, release: ObjectName, documents: Iterable[Document], *repair_flags: str
) -> list[Finding]:
    """`documents` are the stored ones that Helm is about to look up."""
    unserved = ServedKinds(invocation.cluster).unserved(documents)
    found = (wedged(kind, release, invocation.suggest, *repair_flags) for kind in unserved)
    return [each.mended_by("Mend it, then run the same command again", each.remedy) for each in found]


@contextmanager
def naming_the_repair(invocation: Invocation, release: ObjectName) -> Iterator[None]:
    """Around Helm's dry run of an upgrade. The release is looked at only if that fails."""
    try:
        yield
    except HelmError as error:
        store = ReleaseStore(invocation.cluster)
        if "another operation (" in error.output and (history := store.history(release)):
            found = unfinished(history[-1], invocation.suggest)
            error.problem += f"\nRevision {history[-1].number} of release {release} is {history[-1].status}."
            error.next_step = f"If no Helm is at work on it, one was killed. First run: {found.remedy}"
        elif "current release" in error.output and (current := store.current(release)):
            documents = documents_of(current.manifest, f"release {release}")
            if findings := wedge_findings(invocation, release, documents):
                error.problem = "\n".join(finding.message for finding in findings)
                error.next_step = "\n".join(dict.fromkeys(finding.remedy.rstrip() for finding in findings))
        raise
