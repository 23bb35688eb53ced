"""Finds by bisection the published versions of a chart that lead from the live CRDs to the incoming ones."""

import re
from collections.abc import Callable, Sequence

from kubectl_crdsafe.crds.model.route import Gap, Stop

Number = tuple[int, ...]
# The newest published chart from the first number up to, but not including, the second.
Newest = Callable[[Number, Number], Stop | None]


def number_of(version: str) -> Number:
    found = re.match(r"v?(\d+)(?:\.(\d+))?(?:\.(\d+))?", version)
    return tuple(int(part) for part in found.groups("0")) if found else (0, 0, 0)


def stops_between(gaps: Sequence[Gap], installed: str, target: str, newest: Newest) -> list[Stop] | None:
    """Each stop is the last chart that still serves the versions which the objects are at by then."""
    at = {gap.live.name: gap.live.storage_version for gap in gaps}
    stops: list[Stop] = []

    def is_reachable(stop: Stop) -> bool:
        return all(name in stop.crds and at[name] in stop.crds[name].served_versions for name in at)

    while any(at[gap.live.name] not in gap.desired.served_versions for gap in gaps):
        major, minor, patch = number_of(stops[-1].chart_version if stops else installed)
        stop = _last(is_reachable, (major, minor, patch + 1), number_of(target), newest)
        if stop is None or at == (onward := {name: stop.crds[name].preferred_version or "" for name in at}):
            return None
        at = onward
        stops.append(stop)
    return stops if all(_is_converted(gap, stops) for gap in gaps if gap.needs_converter) else None


def _is_converted(gap: Gap, stops: Sequence[Stop]) -> bool:
    crds = (stop.crds[gap.live.name] for stop in stops)
    return any(
        c.conversion_webhook is not None and c.storage_version != gap.live.storage_version for c in crds
    )


def _last(holds: Callable[[Stop], bool], low: Number, high: Number, newest: Newest) -> Stop | None:
    """A registry does not list its versions through Helm, so it is the range of numbers that is halved."""
    best = None
    while low < high:
        cut = _between(low, high)
        if (found := newest(low, cut)) and not holds(found):
            high = number_of(found.chart_version)
        else:
            best, low = found or best, cut
    return best


def _between(low: Number, high: Number) -> Number:
    """Above `low`, and at most `high`."""
    at = next(position for position, part in enumerate(low) if part != high[position])
    return (*low[:at], (low[at] + high[at] + 1) // 2, 0, 0)[:3]
