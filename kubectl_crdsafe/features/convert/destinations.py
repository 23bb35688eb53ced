"""The group and version at which a kind is wanted.

That is the preferred version among those that are not deprecated. An object stays at a later one that is
served, such as v2beta1 beside v1.

Many projects have a `Gateway` or a `Cluster`, so a kind's name alone never moves an object to another group.
The groups must also share a project's name, unless `--from` shows the one taking the place of the other.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache

from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import is_built_in
from kubectl_crdsafe.kube.objects import Json, Resource, group_version_of
from kubectl_crdsafe.shell import spell

# What Flux, Helm, Jinja or Argo CD's Vault plugin fills in later.
PLACEHOLDER = re.compile(r"\$\{.*\}|\{\{.*\}\}|<path:.*>", re.DOTALL)
# Domains that many projects share.
_NO_PROJECT = {"k8s", "xk8s", "kubernetes", "github", "coreos"}


@frozen
class Destination:
    crd: Crd
    version: str
    # The CRD that has the schema which the object was written for, if one is known.
    origin: Crd | None = None
    # Why it is not certain that the object belongs here, and what to do about that.
    doubt: str = ""
    way_on: str = ""
    # Only the kind's name points here.
    is_namesake: bool = False

    @property
    def api_version(self) -> str:
        return f"{self.crd.group}/{self.version}"


class Destinations:
    def __init__(
        self,
        served: Sequence[Resource],
        of_kind: Callable[[str], list[Crd]],
        earlier: Sequence[Crd],
        policy: Policy,
        *,
        is_chart: bool,
    ) -> None:
        """`of_kind` gives the CRDs of the chart or the cluster, and `earlier` are those of `--from`."""
        self._of_kind, self._earlier, self._policy, self.is_chart = cache(of_kind), earlier, policy, is_chart
        self._served = served
        self.of = cache(self._of)

    def group_of(self, kind: str, version: str) -> str:
        """Empty unless just one group has it. With no group, v1 may well be that of a built-in kind."""
        groups = {each.group for each in self._served if each.kind == kind}
        return groups.pop() if len(groups) == 1 and version != "v1" else ""

    def kinds_in(self, group: str) -> list[str]:
        return sorted({each.kind for each in self._served if each.group == group})

    def lack(self, manifest: Json) -> tuple[str, str] | None:
        """The doubt and the way on, for a kind that is missing from a known group, and so cannot be applied.

        Charts can share a group, so that counts only if its version is gone too, or if it looks misspelt.
        """
        (group, version), kind = group_version_of(manifest), manifest["kind"]
        known = [each for each in self._served if each.group == group and not is_built_in(group)]
        name = f"{kind.lower()}.{group}"
        if not known or any(each.kind == kind for each in known) or self._policy.excludes(name):
            return None
        bare = re.sub(r"\W", "", unicodedata.normalize("NFKC", kind)).lower()
        if meant := next((each.kind for each in known if each.kind.lower() == bare), None):
            return f"{group} has no such kind", f"Did you mean {meant}?"
        if any(each.version == version for each in known):
            return None
        way_on = f"Replace it by hand. If its CRD comes from elsewhere, add: --exclude {spell(name)}"
        return f"{group} has neither this kind nor {version}", way_on

    def _of(self, api_version: str, kind: str) -> Destination | None:
        """None for a kind that is built in, unknown or excluded."""
        group, _, version = api_version.rpartition("/")
        is_templated = PLACEHOLDER.search(api_version)
        if (is_built_in(group) or group == "kustomize.config.k8s.io") and not is_templated:
            return None
        crds = [crd for crd in self._of_kind(kind) if crd.served_versions]
        own = next((crd for crd in crds if crd.group == group), None)
        if is_templated and crds and (own or not group or PLACEHOLDER.search(group)):
            doubt = "its apiVersion is filled in later", "Check what it is filled in with."
            found: Destination | None = Destination(
                own or crds[0], _best_version(own or crds[0]), None, *doubt
            )
        else:
            earlier = next((crd for crd in self._earlier if (crd.group, crd.kind) == (group, kind)), None)
            origin = next((crd for crd in (earlier, own) if crd and _describes(crd, version)), None)
            others = [crd for crd in crds if crd is not own]
            if own:
                found = self._beside(own, others, origin) or _within(own, version, origin)
            else:
                found = _elsewhere(group, others, origin, was_there=earlier is not None)
        return None if found and self._policy.excludes(found.crd.name) else found

    def _beside(self, own: Crd, others: list[Crd], origin: Crd | None) -> Destination | None:
        """Where the old group is still there. Only a chart that ships both shows that both are read."""
        is_retired = not _current_versions(own)
        heirs = [
            crd
            for crd in others
            if _current_versions(crd)
            if _has_own_domain(crd.group, own.group) or (is_retired and are_related(own.group, crd.group))
        ]
        if len(heirs) != 1:
            return None
        (heir,) = heirs
        if self.is_chart or is_retired:
            return Destination(heir, _best_version(heir), origin)
        doubt = f"the cluster also has this kind in {heir.group}, and does not show which group is read"
        way_on = (
            f"Add --chart with the chart that you run. To stay in {own.group}, add: --exclude {heir.name}"
        )
        return (
            None
            if self._policy.excludes(heir.name)
            else Destination(heir, _best_version(heir), origin, doubt, way_on)
        )


def _within(crd: Crd, version: str, origin: Crd | None) -> Destination:
    best = _best_version(crd)
    if not _is_newer(version, best) or crd.versions.get(version, {}).get("deprecated"):
        return Destination(crd, best, origin)
    if version in crd.served_versions:
        # Such as v2beta1 beside v1, which somebody has chosen.
        return Destination(crd, version, origin)
    doubt = f"{version} is newer than {best}, and {crd.name} does not serve it"
    return Destination(
        crd, best, origin, doubt, "Check that this is the chart or the cluster that you meant."
    )


def _elsewhere(group: str, others: list[Crd], origin: Crd | None, *, was_there: bool) -> Destination | None:
    if not others:
        return None
    heirs = [crd for crd in others if are_related(group, crd.group)] or (others if was_there else [])
    crd = (heirs or others)[0]
    if len(heirs) == 1:
        return Destination(crd, _best_version(crd), origin)
    groups = " and ".join(each.group for each in heirs or others)
    doubt = f"this kind is only in {groups}, and nothing shows which group has taken the place of {group}"
    way_on = f"If it has moved, change the apiVersion and run this again. If not, add: --exclude {crd.name}"
    return Destination(crd, _best_version(crd), origin, doubt, way_on, is_namesake=not heirs)


def _describes(crd: Crd, version: str) -> bool:
    """A version that is kept only for etcd's sake may have an empty schema."""
    fields = crd.schema(version).get("properties") or {} if version in crd.versions else {}
    return bool(fields.keys() - {"apiVersion", "kind", "metadata"})


def _current_versions(crd: Crd) -> list[str]:
    return [name for name in crd.served_versions if not crd.versions[name].get("deprecated")]


def _best_version(crd: Crd) -> str:
    current = crd.with_spec(versions=[crd.versions[name] for name in _current_versions(crd)])
    return current.preferred_version or crd.preferred_version or crd.storage_version


def _is_newer(version: str, other: str) -> bool:
    """By age, where discovery sorts by stability."""
    matches = (re.fullmatch(r"v(\d+)(?:(alpha|beta)(\d+))?", each) for each in (version, other))
    ages = [(int(found[1]), found[2] or "stable", int(found[3] or 0)) for found in matches if found]
    return len(ages) == 2 and ages[0] > ages[1]


def _labels(group: str) -> list[str]:
    return group.replace("-", "").split(".")


def _project(group: str) -> set[str]:
    return set(_labels(group)[-2:-1]) - _NO_PROJECT


def are_related(one: str, other: str) -> bool:
    return bool(_project(one).intersection(_labels(other)) or _project(other).intersection(_labels(one)))


def _has_own_domain(new: str, old: str) -> bool:
    """As traefik.io has, after traefik.containo.us."""
    return bool(_project(new).intersection(_labels(old)[:-2])) and _project(new) != _project(old)
