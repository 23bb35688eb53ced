"""Whether a published chart is the release's own, and whether its newest version is the last word."""

from collections.abc import Iterable
from contextlib import suppress

from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.crds.rules.provenance import precedence
from kubectl_crdsafe.errors import HelmError, InputError
from kubectl_crdsafe.features.outdated.installed import Installed
from kubectl_crdsafe.features.outdated.renders import mentions, rendered
from kubectl_crdsafe.features.outdated.sources import GIVE_A_SOURCE, Found, Sources
from kubectl_crdsafe.kube.crd import crd_names
from kubectl_crdsafe.kube.objects import dig
from kubectl_crdsafe.releases.chart import chart_metadata, has_all_parts_of
from kubectl_crdsafe.releases.published import Pulled, number_of
from kubectl_crdsafe.releases.records import shipped
from kubectl_crdsafe.releases.source import Source


class OtherChartError(InputError):
    """What was found may be another chart, whose versions say nothing of the release."""


def order(version: str) -> tuple[object, ...]:
    return precedence(version) or precedence(".".join(map(str, number_of(version)))) or ()


def newest_of(found: Found, installed: str) -> Pulled:
    """A pre-release counts only where one is installed and no release has followed it."""
    charts = filter(None, map(found.published.matching, ("", f">={installed}")))
    chart = next((each for each in charts if order(each.version) >= order(installed)), None)
    is_listed = chart and (chart.version == installed or order(chart.version) > order(installed))
    if found.published.is_in_registry and installed.startswith("v") and not is_listed:
        problem = "Helm does not list a registry's tags that start with v, so the newest version is not known"
        raise InputError(problem, "Name a Helm repository that has the chart with: --source RELEASE=CHART")
    if chart is None:
        problem = "its source has no chart as new as the installed one"
        raise InputError(problem, "Say where that is with: --source RELEASE=CHART")
    return chart


def require_same_chart(
    invocation: Invocation, installed: Installed, found: Found, newest: Pulled, render: Source
) -> None:
    """The newest version, or else the installed one, must have the release's parts and one of its CRDs."""
    if not (found.is_namesake and (record := installed.record)):
        return
    own = crd_names(shipped(record)) if installed.ships_crds else set()

    def shares_a_crd(source: Source) -> bool:
        names = {crd.name for crd in source.crds}
        # A record holds no subchart's `crds/`, so only the cluster shows those.
        return bool(names & own if own else invocation.cluster.crds(sorted(names)))

    if has_all_parts_of(newest.path, record) and shares_a_crd(render):
        return
    chart = found.published.matching(installed.version)
    if (
        chart
        and has_all_parts_of(chart.path, record)
        and shares_a_crd(rendered(invocation, installed, chart))
    ):
        return
    raise _other_chart(installed, found)


def require_same_parts(installed: Installed, found: Found, chart: Pulled) -> None:
    """Before the installed version is trusted to show that the release has no CRD."""
    if found.is_namesake and installed.record and not has_all_parts_of(chart.path, installed.record):
        raise _other_chart(installed, found)


def _other_chart(installed: Installed, found: Found) -> OtherChartError:
    return OtherChartError(
        f"{found.repository}/{installed.chart} lacks its CRDs, templates or subcharts, and may be an "
        "unrelated one, or a chart that it wraps",
        GIVE_A_SOURCE,
    )


def doubt_about(newest: Pulled, crds: Iterable[str], sources: Sources, found: Found) -> str:
    """Why there may be later versions somewhere else. `crds` are those of `newest`."""
    metadata = chart_metadata(newest.path)
    name = str(dig(metadata, "name"))
    for other in sources.successors(name, newest.version) if found.is_namesake else ():
        with suppress(HelmError):
            chart = other.published.matching("")
            if chart and order(chart.version) > order(newest.version) and mentions(chart, *crds):
                return f"its chart may have moved to {other.repository}/{name}, which is at {chart.version}"
    return "its chart is deprecated, and may go on elsewhere" if dig(metadata, "deprecated") else ""
