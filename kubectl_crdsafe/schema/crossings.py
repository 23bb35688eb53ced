"""The versions that objects newly pass through, with no webhook to convert them."""

from kubectl_crdsafe.kube.crd import Crd


def crossings(old: Crd, new: Crd, read_at: str) -> dict[str, str]:
    """Each such version of `new`, with the version of `old` to compare it to.

    Any other new version may show less or ask more, since only a client that names it writes at it.
    """
    if new.conversion_webhook is not None:
        return {}
    if old.conversion_webhook is not None:
        # Every version used to get objects in its own shape, and now gets them as they are stored.
        return dict.fromkeys((*new.served_versions, new.storage_version), read_at)
    found = {}
    if new.preferred_version and new.preferred_version != old.preferred_version:
        found[new.preferred_version] = old.preferred_version or read_at
    if new.storage_version != old.storage_version:
        found[new.storage_version] = read_at
    if not set(old.served_versions) & set(new.served_versions):
        found |= dict.fromkeys(new.served_versions, read_at)
    return found
