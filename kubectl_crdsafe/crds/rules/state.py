"""The rules on the state of a live CRD that several features word, each in its own way."""

from kubectl_crdsafe.core.findings import Severity, rule

DEAD_WEBHOOK = rule(
    "dead-webhook",
    Severity.BLOCK,
    "A webhook that does not answer holds up a deletion",
    """Fix the webhook if it is still wanted. With the waiver, an admission webhook skips the objects that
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
    the same restore finishes the job. A wrong type, a list's keys and a check on status cannot be lifted.""",
)
TERMINATING = rule(
    "terminating",
    Severity.WARN,
    "A CRD is being deleted",
    "No object of it can be created, and it cannot be reinstalled until it has gone. `unstick` says why.",
)
