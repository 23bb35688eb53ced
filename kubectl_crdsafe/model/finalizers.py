"""What a finalizer's name says about it."""

FOREGROUND = "foregroundDeletion"
CRD_CLEANUP = "customresourcecleanup.apiextensions.k8s.io"
NAMESPACE_CLEANUP = "kubernetes"
# Forcing one of these leaves objects in etcd, which come back with the next CRD or namespace of that name.
NEVER_FORCED = (CRD_CLEANUP, NAMESPACE_CLEANUP)
_BUILT_IN_GROUPS = (
    *(
        "admissionregistration",
        "apiextensions",
        "apiregistration",
        "certificates",
        "coordination",
        "discovery",
    ),
    *(
        "events",
        "flowcontrol.apiserver",
        "networking",
        "node",
        "rbac.authorization",
        "resource",
        "scheduling",
    ),
    "storage",
)


def domain_of(finalizer: str) -> str:
    return finalizer.partition("/")[0]


def is_kubernetes_own(finalizer: str) -> bool:
    under_its_domains = f".{domain_of(finalizer)}".endswith((".kubernetes.io", ".k8s.io"))
    return under_its_domains or finalizer in ("orphan", FOREGROUND, NAMESPACE_CLEANUP)


def is_built_in(group: str) -> bool:
    """Whether the API server itself serves a group. Some under `k8s.io`, such as Gateway API's, are CRDs."""
    return "." not in group or group.removesuffix(".k8s.io") in _BUILT_IN_GROUPS
