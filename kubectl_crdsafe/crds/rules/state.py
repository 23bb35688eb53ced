"""What is wrong with a live CRD. Several commands report these."""

from dataclasses import dataclass

from kubectl_crdsafe.core.findings import Severity, Suggest
from kubectl_crdsafe.core.rules import rule
from kubectl_crdsafe.kube.objects import ObjectName

DEAD_WEBHOOK = rule(
    "dead-webhook",
    Severity.BLOCK,
    "A webhook that does not answer holds up a deletion",
    """Mend the webhook if it is still wanted. With the waiver, an admission webhook skips the objects that
    are being deleted, and objects behind a conversion webhook are reached at the version that they are
    stored in. Any change to the webhook or the CRD is undone when the run ends. A
    waiver names the webhook configuration or the CRD.""",
)
BYPASS_LEFT = rule(
    "bypass-left",
    Severity.WARN,
    "A run of unstick was killed before it could undo a bypass",
    "The next run of unstick, on any target, undoes it.",
)
RULE_LIFTED = rule(
    "rule-lifted",
    Severity.WARN,
    "A CRD lacks some of its checks while a restore writes",
    """A rule such as `self == oldSelf` would refuse a value's return, and an object that was invalid could
    not be created again. The restore takes such checks out of the CRD, writes, and puts them back; meanwhile
    they stop nobody else either. If it is killed in between, the CRD keeps a mark that `status` reports, and
    the same restore finishes the job.""",
)
STALE_CRD = rule(
    "stale-crd",
    Severity.WARN,
    "A chart has a newer CRD than the cluster, or one that the cluster lacks",
    """Plain `helm upgrade` never touches `crds/`, and by default nor do Flux and Terraform, so the server
    prunes the fields that the new controller reads. A newer or foreign live copy is not stale.
    `apply --release NAME` brings the CRDs up to date.""",
)
TERMINATING = rule(
    "terminating",
    Severity.WARN,
    "A CRD is being deleted",
    "No object of it can be created, and it cannot be reinstalled until it has gone. `unstick` says why.",
)


@dataclass(frozen=True)
class Templated:
    """A CRD's place in the manifest of a release, which is what makes Helm delete it."""

    release: ObjectName
    # Whether the manifest's own copy says to keep it.
    kept: bool
    # The namespace of the release's records, if that is known.
    stored_in: str = ""

    @property
    def stored_as(self) -> ObjectName:
        return ObjectName(self.stored_in or self.release.namespace, self.release.name)


UNINSTALL_DELETES = rule(
    "uninstall-deletes",
    Severity.WARN,
    "A plain helm uninstall would delete a CRD",
    """Uninstall reads helm.sh/resource-policy from the release's manifest and ignores the live CRD.
    `protect --release` marks that manifest, until the next upgrade renders it anew. For a lasting mark, have
    the chart carry the annotation: `protect -f` can add it.""",
)


def uninstall_harm(place: Templated) -> str:
    return f"a plain helm uninstall of {place.release} deletes it, with its objects"


def safe_uninstall(place: Templated, suggest: Suggest) -> str:
    release = place.stored_as
    return suggest("helm", "crdsafe", "uninstall", release.name, "-n", release.namespace, "--keep-crds")


def protect_command(place: Templated, suggest: Suggest) -> str:
    return suggest("crdsafe", "protect", "--release", place.stored_as.name, "-n", place.stored_as.namespace)
