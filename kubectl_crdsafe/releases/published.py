"""The published versions of one chart, searched by bisection.

A registry does not list its versions through Helm. So Helm is asked for the newest chart within a range of
numbers, and it is that range which is halved. Pre-releases are in no range.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from threading import Lock

from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.errors import HelmError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.releases.chart import chart_version
from kubectl_crdsafe.releases.chart_request import ChartRequest, pinned

Number = tuple[int, ...]
# How Helm says that a repository or a registry has no version in a range.
_NONE_IN_RANGE = ("no chart version found", "not found in", "could not locate a version", "locate any tags")
_TAG_OR_DIGEST = re.compile(r"(?<=[^/:])[:@][^/]*$")
_MOST_SKIPPED = 8


def number_of(version: str) -> Number:
    found = re.match(r"v?(\d+)(?:\.(\d+))?(?:\.(\d+))?", version)
    return tuple(int(part) for part in found.groups("0")) if found else (0, 0, 0)


def after(number: Number) -> Number:
    return *number[:2], number[2] + 1


@frozen
class Pulled:
    version: str
    # A local file, with what it was pulled from as `published`.
    request: ChartRequest

    @classmethod
    def of(cls, request: ChartRequest) -> "Pulled":
        return cls(chart_version(Path(request.reference)).version, request)

    @property
    def number(self) -> Number:
        return number_of(self.version)

    @property
    def path(self) -> Path:
        return Path(self.request.reference)


class Published:
    """Releases and clusters that have the same chart can share one, and so its pulls."""

    def __init__(self, helm: Helm, request: ChartRequest, own_flags: tuple[str, ...] = ()) -> None:
        """`own_flags` serve these pulls alone, and so are in no command that names a chart."""
        self._own_flags = own_flags
        reference = request.reference
        reference = _TAG_OR_DIGEST.sub("", reference) if reference.startswith("oci://") else reference
        flags = tuple(flag for flag in request.pull_flags if not flag.startswith("--version="))
        self._helm, self._request = helm, ChartRequest(reference, flags)
        self._answers: dict[str, Pulled | HelmError | None] = {}
        # Each is a chart and a number, between which nothing is published.
        self._last_before: list[tuple[Pulled, Number]] = []
        self._lock = Lock()

    def matching(self, constraint: str) -> Pulled | None:
        """The newest that fits. Without a constraint, the newest that is no pre-release."""
        with self._lock:
            if constraint not in self._answers:
                self._answers[constraint] = self._pull(constraint)
        if isinstance(answer := self._answers[constraint], HelmError):
            raise answer
        return answer

    @property
    def is_in_registry(self) -> bool:
        return self._request.reference.startswith("oci://")

    def _pull(self, constraint: str) -> Pulled | HelmError | None:
        flags = (*self._request.pull_flags, *([f"--version={constraint}"] if constraint else []))
        try:
            local = pinned(self._helm, replace(self._request, pull_flags=(*flags, *self._own_flags)))
            return Pulled.of(
                replace(local, published=local.published and replace(self._request, pull_flags=flags))
            )
        except HelmError as error:
            return None if any(phrase in error.output for phrase in _NONE_IN_RANGE) else error

    def newest(self, low: Number, high: Number) -> Pulled | None:
        """From `low` up to, but not including, `high`."""
        for chart, end in self._last_before:
            if chart.number < high <= end:
                return chart if low <= chart.number else None
        bounds = ", ".join(
            f"{sign}{'.'.join(map(str, number))}" for sign, number in ((">=", low), ("<", high))
        )
        if not (found := self.matching(bounds)):
            return None
        if not low <= found.number < high:
            # A folder or an archive is the one version that it is.
            if not found.request.published:
                return None
            raise HelmError(f"asked for a version {bounds}, Helm fetched {found.version}")
        self._last_before.append((found, high))
        return found


Newest = Callable[[Number, Number], Pulled | None]


def last_that(
    holds: Callable[[Pulled], bool | None], low: Number, high: Number, newest: Newest
) -> Pulled | None:
    """The newest in the range, given that `holds` is true up to some version. None from it skips a chart."""
    best, skipped = None, 0
    while low < high:
        cut = _between(low, high)
        found = newest(low, cut)
        verdict = holds(found) if found else True
        while found and verdict is None and skipped < _MOST_SKIPPED:
            skipped, found = skipped + 1, newest(low, found.number)
            verdict = holds(found) if found else True
        if found and not verdict:
            high = found.number
        else:
            best, low = found or best, cut
    return best


def _between(low: Number, high: Number) -> Number:
    """Above `low`, and at most `high`."""
    at = next(position for position, part in enumerate(low) if part != high[position])
    return (*low[:at], (low[at] + high[at] + 1) // 2, 0, 0)[:3]
