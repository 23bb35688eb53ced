"""What a finalizer's name says about it."""

FOREGROUND = "foregroundDeletion"
CRD_CLEANUP = "customresourcecleanup.apiextensions.k8s.io"
NAMESPACE_CLEANUP = "kubernetes"
# Forcing this leaves objects in etcd, which come back with the next CRD of that name. The same holds for
# NAMESPACE_CLEANUP in a namespace's `spec`, but in `metadata` that name means nothing.
NEVER_FORCED = (CRD_CLEANUP,)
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
    """Add-ons such as Gateway API have names under `k8s.io` too."""
    domain = domain_of(finalizer)
    under_its_domains = f".{domain}".endswith(".kubernetes.io") or (
        domain.endswith(".k8s.io") and is_built_in(domain)
    )
    return under_its_domains or finalizer in ("orphan", FOREGROUND, CRD_CLEANUP)


def is_built_in(group: str) -> bool:
    """Whether the API server itself serves a group. Some under `k8s.io`, such as Gateway API's, are CRDs."""
    return "." not in group or group.removesuffix(".k8s.io") in _BUILT_IN_GROUPS
