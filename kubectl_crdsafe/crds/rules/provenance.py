"""Whether this source may replace the live CRD at all: who owns it, which is newer, and its state."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from kubectl_crdsafe.core.findings import Finding, Severity, rule
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd, CrdNames, Placement
from kubectl_crdsafe.kube.managing_tools import managing_tool
from kubectl_crdsafe.kube.objects import ObjectName, Resource
from kubectl_crdsafe.kube.release import owning_release

_PROJECT_MARKERS = ("gateway.networking.k8s.io/bundle-version", "operator.prometheus.io/version")
_VERSION = r"v?(\d+(?:\.\d+){1,3})(?:-([0-9A-Za-z.-]+))?(?:[+_].*)?"
_WINNING_ORDER = (Placement.TEMPLATE, Placement.HOOK, Placement.FILE)


@frozen
class ChartVersion:
    name: str
    version: str


# The chart that the live CRDs came with and the incoming one, where known.
Charts = tuple[ChartVersion | None, ChartVersion | None]

DOWNGRADE = rule(
    "downgrade",
    Severity.BLOCK,
    "The source's CRD is older than the live one",
    """Judged by the first marker that both carry and that differs: Gateway API's bundle version,
    `operator.prometheus.io/version`, `app.kubernetes.io/version` of the same application, or the version of
    the same chart. It counts only where the spec differs. A chart's `crds/` entry is skipped with a
    warning.""",
)


def downgrade(live: Crd, desired: Crd, charts: Charts) -> Finding | None:
    for marker, old, new in _comparable_markers(live, desired, charts):
        was, now = precedence(old), precedence(new)
        if was and now and was != now:
            message = f"the live CRD is newer: {marker} is {old} there and {new} here"
            remedy = "Use a source that is at least as new."
            return Finding(DOWNGRADE, Severity.BLOCK, live.name, message, remedy) if now < was else None
    return None


def _comparable_markers(live: Crd, desired: Crd, charts: Charts) -> Iterator[tuple[str, str, str]]:
    old, new = {**live.labels, **live.annotations}, {**desired.labels, **desired.annotations}
    for marker in _PROJECT_MARKERS:
        yield marker, old.get(marker, ""), new.get(marker, "")
    # The release's chart stands in for a missing label, unless the CRD has a version of its own.
    stand_ins = (None, None) if any(m in old and m in new for m in _PROJECT_MARKERS) else charts
    was, now = _labelled_chart(old) or stand_ins[0], _labelled_chart(new) or stand_ins[1]
    other_chart = was and now and was.name != now.name
    if not other_chart and old.get("app.kubernetes.io/name") == new.get("app.kubernetes.io/name"):
        marker = "app.kubernetes.io/version"
        yield marker, old.get(marker, ""), new.get(marker, "")
    if was and now and not other_chart:
        yield f"the version of chart {was.name}", was.version, now.version


def _labelled_chart(marks: dict[str, str]) -> ChartVersion | None:
    match = re.fullmatch(rf"(.+?)-({_VERSION})", marks.get("helm.sh/chart", ""))
    return ChartVersion(match[1], match[2]) if match else None


def precedence(version: str) -> tuple[Any, ...] | None:
    """A key that sorts as semantic versions do, or None for what is no version."""
    if not (match := re.fullmatch(_VERSION, version)):
        return None
    # Imported late, since few CRDs have a version.
    import semver

    numbers = [*map(int, match[1].split(".")), 0, 0][:4]
    # Some projects count in four numbers, so the library orders only the pre-releases.
    return numbers, semver.Version(0, prerelease=match[2])


def newest(copies: Sequence[Crd]) -> Crd:
    """The first copy that no other is newer than."""
    return next((a for a in copies if not any(downgrade(b, a, (None, None)) for b in copies)), copies[0])


CHANNEL_SWITCH = rule(
    "channel-switch",
    Severity.WARN,
    "The Gateway API release channel differs",
    "The standard channel lacks fields and kinds of the experimental one, and some controllers need those.",
)


def channel_switch(live: Crd, desired: Crd) -> Finding | None:
    old, new = (crd.annotations.get("gateway.networking.k8s.io/channel") for crd in (live, desired))
    if old and new and old != new:
        return Finding(CHANNEL_SWITCH, Severity.WARN, live.name, f"the channel switches from {old} to {new}")
    return None


@frozen
class KnownReleases:
    """The release that the source is for, and the other releases that exist or could not be ruled out."""

    own: ObjectName | None = None
    others: frozenset[ObjectName] = frozenset()
    # The CRDs whose marks name one of the others, which no longer holds them.
    disowned: frozenset[str] = frozenset()


FOREIGN_OWNER = rule(
    "foreign-owner",
    Severity.BLOCK,
    "Someone else manages the CRD",
    """Another Helm release that still ships it, OLM, Argo CD, Flux, Terraform or a cloud's add-on manager
    would revert the change, or be broken by it. It counts only where crdsafe would change the CRD. A
    chart's `crds/` entry is skipped with a warning, though `kubectl crdsafe diff` checks it if Argo CD or
    Flux may apply it. `restore` only warns.""",
)


def foreign_owner(live: Crd, source: Crd, owners: KnownReleases) -> Finding | None:
    release = owning_release(live.manifest)
    if release and release == owners.own:
        return None
    if release and release in owners.others and live.name not in owners.disowned:
        message, remedy = f"Helm release {release} owns it", "Upgrade it through that release."
        if not owners.own:
            flags = f"--release {release.name} -n {release.namespace}"
            remedy += f" If this source is for that release, add: {flags}."
        return Finding(FOREIGN_OWNER, Severity.BLOCK, live.name, message, remedy, owner=release)
    if tool := managing_tool(live, source):
        return Finding(FOREIGN_OWNER, Severity.BLOCK, live.name, f"{tool} manages it", "Change it there.")
    return None


CRD_TERMINATING = rule(
    "crd-terminating",
    Severity.BLOCK,
    "The CRD is being deleted",
    "The server would accept the write, and then delete the CRD and all its objects regardless.",
    waivable=False,
)


def terminating(live: Crd) -> Finding | None:
    if not live.terminating:
        return None
    remedy = (
        f"See what holds it with `unstick crd/{live.name} --dry-run`, and run this again once it is gone."
    )
    message = "it is being deleted, with all its objects"
    return Finding(CRD_TERMINATING, Severity.BLOCK, live.name, message, remedy)


def winning_copy(copies: Sequence[Crd]) -> Crd:
    preferred = (copy for placement in _WINNING_ORDER for copy in copies[::-1] if copy.placement is placement)
    return next(preferred, None) or newest(copies)


DUPLICATE_CRD = rule(
    "duplicate-crd",
    Severity.WARN,
    "The chart ships different copies of one CRD",
    """A template wins over a hook, and a hook over `crds/`. Of two templates the later wins, since Helm
    applies both. Among `crds/` copies the newest by version marker wins, then the first in Helm's order,
    which puts a chart before its subcharts.""",
)


def duplicate(winner: Crd, differing: Sequence[Crd]) -> Finding | None:
    if not differing:
        return None
    message = f"using {winner.origin}, which differs from {', '.join(copy.origin for copy in differing)}"
    return Finding(DUPLICATE_CRD, Severity.WARN, winner.name, message)


NAME_CONFLICT = rule(
    "name-conflict",
    Severity.BLOCK,
    "A kind, list kind, plural, singular or short name is already in use in the group",
    """The server would store the CRD but not accept its names, and a dry run does not reveal that. A conflict
    with another CRD cannot be waived. An update can also conflict with the CRD's own names, as when it adds
    its singular as a short name. With the waiver, that CRD is served under the names that it had.""",
)


class NameHolders:
    """Who has each name once the incoming CRDs are written. An index, since there can be thousands."""

    def __init__(self, served: Sequence[Resource | Crd], incoming: Sequence[Crd]) -> None:
        self._by_name: defaultdict[tuple[str, str], list[Resource | Crd]] = defaultdict(list)
        # A CRD that is replaced gives up the names that its new copy lacks.
        replaced = {crd.name for crd in incoming}
        staying = [holder for holder in served if _name_of(holder) not in replaced]
        for holder in *staying, *incoming:
            for name in CrdNames.held_by(holder).all:
                self._by_name[holder.group, name].append(holder)

    def conflict(self, desired: Crd, live: Crd | None) -> Finding | None:
        ours = CrdNames.requested_by(desired)
        for holder in (found for name in sorted(ours.all) for found in self._by_name[desired.group, name]):
            if _name_of(holder) != desired.name and (taken := ours.shared_with(CrdNames.held_by(holder))):
                message = f"{_name_of(holder)} already has the name {min(taken)}"
                unwaivable = replace(NAME_CONFLICT, waivable=False)
                return Finding(unwaivable, Severity.BLOCK, desired.name, message, "Rename one of the two.")
        if not (live and (repeated := ours.repeating(CrdNames.accepted_for(live)))):
            return None
        # Names that the live CRD already asks for in vain do no new harm.
        severity = Severity.WARN if ours == CrdNames.requested_by(live) else Severity.BLOCK
        message = f"it asks for {min(repeated)} a second time, so the server would not accept its new names"
        remedy = f"Remove the short name {min(repeated)}."
        return Finding(NAME_CONFLICT, severity, desired.name, message, remedy)


def _name_of(holder: Resource | Crd) -> str:
    return holder.name if isinstance(holder, Crd) else holder.qualified_name
