"""Manifests, kustomizations and charts that nothing in the checkout points to.

Something may still deploy them, such as a script or an Application that is kept elsewhere. So they are judged
by themselves, as if all of them were applied.
"""

from collections.abc import Iterator

from kubectl_crdsafe.features.gitops import folders
from kubectl_crdsafe.features.gitops.chart_store import is_chart, local_chart
from kubectl_crdsafe.features.gitops.checkout import Checkout, folders_above, joined
from kubectl_crdsafe.features.gitops.declarations import CHART, MANIFESTS, Reading
from kubectl_crdsafe.features.gitops.deployment import Chart, Citation, Deployer, Deployment, Folder
from kubectl_crdsafe.kube.objects import ObjectName
from kubectl_crdsafe.releases.values import parse_values


def entries(checkout: Checkout, start: str) -> Iterator[tuple[str, str, str]]:
    """Of each thing under `start` that could be deployed by itself: its marking file, kind and path."""
    is_one = checkout.is_file(start) or folders.kustomization_in(checkout, start) or is_chart(checkout, start)
    for path in [start] if is_one else folders.entries_under(checkout, start, folders.MANIFEST_SUFFIXES):
        if not is_hidden(path, start):
            kind = (
                CHART if path not in checkout.files and folders.is_only_a_chart(checkout, path) else MANIFESTS
            )
            yield marking_file(checkout, kind, path), kind, path


def is_hidden(path: str, start: str) -> bool:
    return path != start and "/." in f"/{path.removeprefix(f'{start}/')}"


def marking_file(checkout: Checkout, kind: str, path: str) -> str:
    """Whatever reads this file takes the whole in. Empty if there is none."""
    if path in checkout.files:
        return path
    if kind == CHART:
        return joined(path, "Chart.yaml") if is_chart(checkout, path) else ""
    return folders.kustomization_in(checkout, path) or ""


def chart_above(checkout: Checkout, path: str) -> str | None:
    """The topmost, since a subchart is deployed with its parent."""
    charts = [folder for folder in folders_above(path) if is_chart(checkout, folder)]
    while len(charts) > 1 and charts[0].startswith(joined(charts[1], "charts") + "/"):
        charts.pop(0)
    return charts[0] if charts else None


def template_text(checkout: Checkout, chart: str) -> bytes:
    return b"\n".join(map(checkout.text, checkout.files_under(joined(chart, "templates"))))


def deployment(reading: Reading) -> Deployment:
    checkout, identity = reading.side, reading.declaration.identity
    path = identity.name.name
    reading.cited.append(Citation(marking_file(checkout, identity.kind, path)))
    parts: tuple[Chart | Folder, ...]
    if identity.kind == CHART:
        parts = _chart(checkout, path)
    elif checkout.is_file(path):
        parts = (folders.plain_folder(checkout, path, [path]),)
    else:
        parts = (folders.kustomized_folder(checkout, path, {}),)
    return Deployment(identity, Deployer.UNKNOWN, parts)


def _chart(checkout: Checkout, path: str) -> tuple[Chart, ...]:
    """`path` is a chart, or a values file in one."""
    given = (parse_values(checkout.read(path), path),) if checkout.is_file(path) else ()
    address = local_chart(checkout, chart_above(checkout, path) or path if given else path)
    file = joined(address.reference, "Chart.yaml")
    if parse_values(address.files[file], file).get("type") == "library":
        return ()
    return (Chart(address, ObjectName("", "release-name"), value_files=given, inlines_crds=True),)
