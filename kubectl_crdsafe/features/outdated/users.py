"""Who still uses a version, or a whole kind, that the newest chart drops or deprecates."""

from collections.abc import Iterator, Mapping

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.crds.live import readable_crds
from kubectl_crdsafe.crds.version_writers import writers_at
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd, instances
from kubectl_crdsafe.kube.objects import Document, ObjectName, group_version_of
from kubectl_crdsafe.releases.replaced import dropped_names
from kubectl_crdsafe.releases.survey import Survey


@frozen
class Usage:
    crd: str
    api_version: str
    # Otherwise it is only deprecated.
    is_dropped: bool
    # Whether the chart has no version of the kind in that group any more.
    is_whole_kind: bool
    releases: tuple[ObjectName, ...]
    # By field manager, how many objects it last wrote at that version. None if they cannot be listed.
    writers: Mapping[str, int] | None
    files: tuple[Document, ...]


def usages(
    cluster: Cluster,
    survey: Survey,
    releases: Mapping[ObjectName, tuple[Document, ...]],
    files: tuple[Document, ...],
) -> Iterator[Usage]:
    own = survey.release.stored_as if survey.release else None
    for live, coming, going in _going(cluster, survey, files):
        served = [version for version in going if version in live.served_versions]
        try:
            writers = writers_at(cluster, live, served) if served else {}
        except ApiError:
            writers = None

        def using(documents: tuple[Document, ...], version: str, crd: Crd = live) -> list[Document]:
            return [d for d in instances(documents, crd) if group_version_of(d.manifest)[1] == version]

        for version in going:
            usage = Usage(
                live.name,
                f"{live.group}/{version}",
                coming is None or version not in coming.served_versions,
                coming is None,
                tuple(
                    name for name, held in sorted(releases.items()) if name != own and using(held, version)
                ),
                None
                if writers is None
                else {who: n.count for (at, who), n in writers.items() if at == version},
                tuple(using(files, version)),
            )
            if usage.releases or usage.writers != {} or usage.files:
                yield usage


def _going(
    cluster: Cluster, survey: Survey, files: tuple[Document, ...]
) -> Iterator[tuple[Crd, Crd | None, list[str]]]:
    """Each live CRD with what it will be, and the versions to leave."""
    for comparison in (assessment.comparison for assessment in survey.assessments):
        live = comparison.live
        coming = live if live and not comparison.writes else comparison.desired
        staying = [name for name in coming.served_versions if not coming.versions[name].get("deprecated")]
        # A file may have been left behind by an earlier upgrade.
        in_files = (group_version_of(each.manifest)[1] for each in instances(files, coming))
        known = dict.fromkeys((*(live.served_versions if live else ()), *in_files))
        if live and (going := [name for name in known if name not in staying]):
            yield live, coming, going
    dropped = dropped_names(survey.release, survey.source) if survey.release else ()
    yield from ((live, None, live.served_versions) for live in readable_crds(cluster, dropped))
