"""Whether a live CRD is behind the copy that an installed release ships. Most CRDs carry no version."""

import re
from collections.abc import Callable, Iterable

from kubectl_crdsafe.crds.decide.compare import spec_changes
from kubectl_crdsafe.crds.decide.desired import desired_crd
from kubectl_crdsafe.crds.model.changes import Change
from kubectl_crdsafe.crds.model.installed import Standing
from kubectl_crdsafe.crds.model.source import ChartVersion
from kubectl_crdsafe.crds.rules.definition import VERSION_ADDED, VERSION_REMOVED
from kubectl_crdsafe.crds.rules.fields import FIELD_ADDED, FIELD_REMOVED
from kubectl_crdsafe.crds.rules.provenance import KnownReleases, downgrade, foreign_owner
from kubectl_crdsafe.kube.crd import Crd, Placement
from kubectl_crdsafe.kube.live_object import last_spec_write
from kubectl_crdsafe.kube.release import Release

# The copies of the CRD in the release's earlier revisions, each with its chart.
EarlierCopies = Callable[[], Iterable[tuple[ChartVersion, Crd]]]


def standing_of(
    copy: Crd, live: Crd, release: Release, owners: KnownReleases, earlier: EarlierCopies
) -> Standing:
    """Version markers decide, then the release's history, then what each copy has that the other lacks."""
    desired = desired_crd(copy, live, None)
    changes, reworded = spec_changes(live, desired)
    if not (changes or reworded):
        return Standing.CURRENT
    if foreign_owner(live, copy, owners):
        return Standing.FOREIGN
    written_since = last_spec_write(live.metadata) > release.deployed_at
    came_with = next((chart for chart, old in earlier() if _stems_from(live, old, desired, changes)), None)
    installed = ChartVersion(release.chart_name, release.chart_version)
    if downgrade(live, desired, (came_with, installed)):
        return Standing.NEWER
    if downgrade(desired, live, (installed, came_with)) or came_with:
        return Standing.BEHIND
    if not changes:
        return Standing.CURRENT if written_since else Standing.REWORDED
    standing = _by_content(changes, desired, written_since)
    # Helm has written a template itself, so any other difference is someone's edit.
    return (
        Standing.CURRENT
        if standing is Standing.UNDECIDED and copy.placement is Placement.TEMPLATE
        else standing
    )


def _stems_from(live: Crd, old: Crd, desired: Crd, changes: list[Change]) -> bool:
    """Whether it is that copy, or has only leftovers of it, as after a rewrite that was killed."""
    if not any(spec_changes(live, desired_crd(old, live, None))):
        return True
    extra = _extra(changes)
    return bool(extra) and extra <= _extra(spec_changes(old, desired)[0])


def _extra(changes: list[Change]) -> set[tuple[str, str]]:
    return {
        (change.version, change.path) for change in changes if change.rule in (FIELD_REMOVED, VERSION_REMOVED)
    }


def _by_content(changes: list[Change], desired: Crd, written_since: bool) -> Standing:
    """APIs mostly grow. But a copy that someone applied after the release may be newer though it has less."""
    latest = max(map(_release_order, desired.versions))
    retired = sum(
        change.rule is VERSION_REMOVED and _release_order(change.version) < latest for change in changes
    )
    certain = retired + sum(change.rule is FIELD_ADDED for change in changes)
    lacking = certain + sum(change.rule is VERSION_ADDED for change in changes)
    extra = len(_extra(changes)) - retired
    if lacking > extra and (not written_since or (certain and not extra)):
        return Standing.BEHIND
    return Standing.NEWER if written_since or (extra and not lacking) else Standing.UNDECIDED


def _release_order(version: str) -> tuple[int, str, int]:
    """Sorts as versions come out: v1alpha1, v1beta1, v1, v2alpha1."""
    found = re.fullmatch(r"v(\d+)(?:(alpha|beta)(\d+))?", version)
    return (int(found[1]), found[2] or "stable", int(found[3] or 0)) if found else (0, "", 0)
