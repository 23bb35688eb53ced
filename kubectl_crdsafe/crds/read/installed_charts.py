"""Finds the chart that a release was installed from, since its record holds no subchart's `crds/`."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import orjson

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.crds.model.chart import ChartRequest
from kubectl_crdsafe.crds.read.chart_files import chart_version, pinned
from kubectl_crdsafe.crds.read.charts import crds_folders
from kubectl_crdsafe.crds.read.render import chart_of
from kubectl_crdsafe.errors import HelmError, InputError
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName, dig
from kubectl_crdsafe.kube.release import Release

_NOT_FOUND = (
    "the CRDs of its subcharts, as the installed chart is in none of your Helm repositories. "
    "Add or update the repository, or give --chart"
)


def whole_crds_folders(
    helm: Helm, cluster: Cluster, releases: Sequence[Release], given: Sequence[str]
) -> dict[ObjectName, list[Document] | str]:
    """For each release that has subcharts or whose chart is given: all of `crds/`, or why that is unknown."""
    references = {release.stored_as: found for release in releases if (found := given_chart(release, given))}
    if unused := [reference for reference in given if reference not in references.values()]:
        raise InputError(
            f"--chart {unused[0]} is not the installed chart of any release that was read",
            "Give the same name and version as `helm list` shows.",
        )
    sought = [
        release for release in releases if release.has_subcharts and release.stored_as not in references
    ]
    listed = _search(helm, {release.chart_name for release in sought}) if sought else []
    references |= {release.stored_as: found for release in sought if (found := _listed_for(release, listed))}
    due = [release for release in releases if release.stored_as in references]

    def pull(wanted: tuple[str, str]) -> Path | str:
        try:
            return Path(pinned(helm, ChartRequest.located(*wanted, None, False, ())).reference)
        except HelmError as error:
            return f"the CRDs of its subcharts: {error.problem}"

    def read(release: Release) -> list[Document] | str:
        chart = charts[references[release.stored_as], release.chart_version]
        try:
            return chart if isinstance(chart, str) else crds_folders(helm, chart, release, cluster)
        except (HelmError, InputError) as error:
            return f"the CRDs of its subcharts: {error.problem}"

    wanted = list({(references[release.stored_as], release.chart_version) for release in due})
    charts = dict(zip(wanted, concurrently(pull, wanted), strict=True))
    folders = zip((release.stored_as for release in due), concurrently(read, due), strict=True)
    return {**dict.fromkeys((release.stored_as for release in sought), _NOT_FOUND), **dict(folders)}


def given_chart(release: Release, given: Iterable[str]) -> str | None:
    def fits(reference: str) -> bool:
        if Path(reference).exists():
            return chart_version(Path(reference)) == chart_of(release)
        return not reference.startswith((".", "/")) and reference.endswith(f"/{release.chart_name}")

    return next(filter(fits, given), None)


def _search(helm: Helm, names: Iterable[str]) -> list[Json]:
    """One search for all, since Helm reads every repository's index for each."""
    pattern = f"/({'|'.join(map(re.escape, sorted(names)))})"
    arguments = ["search", "repo", "--regexp", pattern, "--versions", "--devel", "--output=json"]
    try:
        return list(orjson.loads(helm.output(arguments, "search your Helm repositories")))
    except (HelmError, ValueError):
        # There is no repository, or no Helm.
        return []


def _listed_for(release: Release, listed: Iterable[Json]) -> str | None:
    """Unrelated charts share names, and now and then a version too."""
    described = [dig(release.record, "chart", "metadata", key) or "" for key in ("appVersion", "description")]
    wanted = [release.chart_name, release.chart_version, *described]
    for entry in listed:
        if [
            entry["name"].partition("/")[2],
            entry["version"],
            entry["app_version"],
            entry["description"],
        ] == wanted:
            return str(entry["name"])
    return None
