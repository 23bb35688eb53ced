"""The guard: one admission policy and its binding, which refuse the deletion of CRDs."""

from enum import StrEnum
from fnmatch import fnmatchcase

from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import CRDS, Json, Resource, annotations_of, dig

GUARD_NAME = "crdsafe-guard"
_GROUP = "admissionregistration.k8s.io"
POLICIES = Resource(_GROUP, "v1", "validatingadmissionpolicies", "ValidatingAdmissionPolicy", False)
BINDINGS = Resource(_GROUP, "v1", "validatingadmissionpolicybindings", f"{POLICIES.kind}Binding", False)
FIRST_MINOR = 30
# On a CRD that may be deleted. The value is its uid, so a copy of the mark releases no other CRD.
DELETION_ALLOWED = "crdsafe/deletion-allowed"
# On the policy: the globs that its expression was made from.
_EXCLUDE = "crdsafe/exclude"
_MESSAGE = "crdsafe's guard protects this CRD, since all its objects would go with it. To let it go, run:"


class GuardMode(StrEnum):
    ON = "on"
    WARN = "warn"
    OFF = "off"
    # Half there, or edited since, so that it cannot be relied on.
    ALTERED = "altered"
    # This account may not read it.
    UNKNOWN = "unknown"


@frozen
class AdmissionGuard:
    mode: GuardMode = GuardMode.OFF
    # Globs in which only `*` and `?` are special.
    exclude: tuple[str, ...] = ()

    def refuses(self, crd: Json) -> bool:
        """Whether it refuses the deletion of this live CRD, of which the metadata is enough."""
        metadata = crd["metadata"]
        excluded = any(fnmatchcase(metadata["name"], glob) for glob in self.exclude)
        passes = excluded or is_released(crd) or "deletionTimestamp" in metadata
        return self.mode is GuardMode.ON and not passes

    def __str__(self) -> str:
        """Completes "The guard is ..."."""
        words = {
            GuardMode.WARN: "only warning",
            GuardMode.ALTERED: "incomplete or edited, and cannot be relied on",
            GuardMode.UNKNOWN: "not visible to this account",
        }
        exceptions = f", except for {', '.join(self.exclude)}" if self.exclude else ""
        return words.get(self.mode, self.mode) + exceptions

    def policy(self) -> Json:
        """The server's defaults are spelled out, so that the live spec equals this one."""
        metadata = "oldObject.metadata"
        passes = [
            f"{metadata}.?annotations[?'{DELETION_ALLOWED}'].orValue('') == {metadata}.uid",
            f"has({metadata}.deletionTimestamp)",
            *(f"{metadata}.name.matches('^{_regex(glob)}$')" for glob in self.exclude),
        ]
        rule = {"apiGroups": [CRDS.group], "apiVersions": ["*"], "resources": [CRDS.plural], "scope": "*"}
        constraints = {
            "matchPolicy": "Equivalent",
            "namespaceSelector": {},
            "objectSelector": {},
            "resourceRules": [{"operations": ["DELETE"], **rule}],
        }
        message = f'"{_MESSAGE} kubectl crdsafe guard allow " + {metadata}.name'
        validation = {"expression": " || ".join(passes), "messageExpression": message, "reason": "Forbidden"}
        spec = {"failurePolicy": "Fail", "matchConstraints": constraints, "validations": [validation]}
        return _manifest(POLICIES, spec, annotations={_EXCLUDE: ",".join(self.exclude)})

    def binding(self) -> Json:
        actions = ["Warn", "Audit"] if self.mode is GuardMode.WARN else ["Deny"]
        return _manifest(BINDINGS, {"policyName": GUARD_NAME, "validationActions": actions})


def guard_of(policy: Json | None, binding: Json | None) -> AdmissionGuard:
    """What these live objects amount to."""
    if not (policy or binding):
        return AdmissionGuard()
    exclude = tuple(filter(None, annotations_of(policy or {}).get(_EXCLUDE, "").split(",")))
    specs = dig(policy, "spec"), dig(binding, "spec")
    for guard in AdmissionGuard(GuardMode.ON, exclude), AdmissionGuard(GuardMode.WARN, exclude):
        if specs == (guard.policy()["spec"], guard.binding()["spec"]):
            return guard
    return AdmissionGuard(GuardMode.ALTERED)


def is_released(crd: Json) -> bool:
    return bool(annotations_of(crd).get(DELETION_ALLOWED) == crd["metadata"]["uid"])


def is_guards_refusal(message: str) -> bool:
    return f"{POLICIES.kind} '{GUARD_NAME}'" in message


def _regex(glob: str) -> str:
    return glob.translate(str.maketrans({".": "[.]", "*": ".*", "?": "."}))


def _manifest(resource: Resource, spec: Json, **metadata: Json) -> Json:
    named = {"name": GUARD_NAME, **metadata}
    return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": named, "spec": spec}
