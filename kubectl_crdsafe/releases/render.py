"""Renders a chart with the user's Helm, as a template or exactly as a release would get it, into a `Source`.

Helm's dry run fails on a kind that the cluster does not serve yet. The render is then caught on its way
through a post-renderer.
"""

import base64
import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import orjson

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.discovery import discover
from kubectl_crdsafe.clients.helm import Helm, post_renderer
from kubectl_crdsafe.codec.yaml_dump import dump_documents
from kubectl_crdsafe.codec.yaml_load import ParseError, load_documents
from kubectl_crdsafe.crds.manifests import as_crd
from kubectl_crdsafe.crds.rules.provenance import ChartVersion
from kubectl_crdsafe.errors import HelmError
from kubectl_crdsafe.kube.crd import Crd, Placement, is_crd
from kubectl_crdsafe.kube.live_object import is_built_in
from kubectl_crdsafe.kube.markers import HELM_HOOK
from kubectl_crdsafe.kube.objects import CRDS, Document, annotations_of, dig, flattened
from kubectl_crdsafe.kube.release import Release
from kubectl_crdsafe.releases.chart import (
    chart_version,
    copy_without_templates,
    has_subchart_crds,
    may_look_up_crds,
)
from kubectl_crdsafe.releases.chart_request import ChartRequest, dry_run_arguments
from kubectl_crdsafe.releases.source import HelmOptions, Source

# Helm writes one such line per template document, but only one per file of `crds/`.
_SOURCE_LINE = re.compile(r"^---\r?\n# Source: (.+?)\r?$", re.MULTILINE)
_SEPARATOR = re.compile(r"^---\s*?\n", re.MULTILINE)
_API_GROUP = re.compile(r"""apiVersion["']?\s*:\s*["']?(?:([\w.-]+)/)?""")
_IN_CRDS_FOLDER = re.compile(r"[^/]+(/charts/[^/]+)*/crds/")
RENDERING = "render the chart"
_UNKNOWN_KIND = ("no matches for kind", "resource mapping not found")


def documents_of(manifest: str, origin: str) -> tuple[Document, ...]:
    """The objects in a Helm manifest, each with the chart file that it came from where Helm says so."""
    pieces = [origin, *_SOURCE_LINE.split(manifest)]
    files = zip(pieces[::2], pieces[1::2], strict=True)
    return tuple(document for name, text in files for document in _rendered_documents(text, name))


def _rendered_documents(text: str, origin: str) -> list[Document]:
    """Helm's parser overlooks some faults, such as stray text. Built-in objects can go unread."""
    try:
        return file_documents(text, origin)
    except ParseError:
        pieces = _SEPARATOR.split(text)
        if len(pieces) > 1:
            return [document for piece in pieces for document in _rendered_documents(piece, origin)]
        groups = _API_GROUP.findall(text)
        if not groups or CRDS.group in groups or not all(map(is_built_in, groups)):
            raise
        return []


def file_documents(data: bytes | str, origin: str) -> list[Document]:
    return [
        Document(found, origin, None if found is top else annotations_of(top))
        for top in load_documents(data, origin)
        for found in flattened(top)
    ]


def manifests_of(release: Release) -> tuple[Document, ...]:
    return documents_of(release.manifest, f"release {release.name}")


def hooks_of(release: Release) -> tuple[Document, ...]:
    by_hook = (documents_of(hook["manifest"], hook.get("path", "a hook")) for hook in release.hooks)
    return tuple(document for documents in by_hook for document in documents)


def crds_folder_of(release: Release, wanted: Callable[[bytes], bool] = bool) -> list[Document]:
    """The chart's own `crds/`, or the files there whose text is `wanted`. A release holds no subchart's."""
    files = (
        (f"{release.chart_name}/{file['name']}", text)
        for file in dig(release.record, "chart", "files") or ()
        if file["name"].startswith("crds/") and file["name"].lower().endswith((".yaml", ".yml", ".json"))
        if wanted(text := base64.b64decode(file.get("data") or ""))
    )
    return list(_folder_documents(tuple(files)))


@lru_cache(maxsize=1)
def _folder_documents(files: tuple[tuple[str, bytes], ...]) -> tuple[Document, ...]:
    """The next revision mostly has the same megabytes as the last, which were read while Helm rendered."""
    return tuple(document for origin, text in files for document in file_documents(text, origin))


def chart_of(release: Release) -> ChartVersion:
    return ChartVersion(release.chart_name, release.chart_version)


def source_of(documents: Iterable[Document], chart: ChartVersion | None) -> Source:
    crds = []
    objects: list[Document] = []
    extras: list[Document] = []
    for document in documents:
        in_folder = _IN_CRDS_FOLDER.match(document.origin)
        if not is_crd(document.manifest):
            (extras if in_folder else objects).append(document)
        elif in_folder:
            crds.append(as_crd(document, Placement.CRDS_FOLDER))
        elif events := document.helm_annotations.get(HELM_HOOK):
            crds.append(replace(as_crd(document, Placement.HOOK), hook_events=events))
        else:
            crds.append(as_crd(document, Placement.TEMPLATE))
    return Source(tuple(crds), chart, tuple(objects), tuple(extras))


def firing_hooks(release: Release, options: HelmOptions, verb: str) -> tuple[Document, ...]:
    return tuple(d for d in hooks_of(release) if options.fires(d.helm_annotations.get(HELM_HOOK, ""), verb))


def render_template(helm: Helm, request: ChartRequest, cluster: Cluster | None) -> Source:
    """With the cluster's capabilities, if there is one, but with no release and no `lookup`."""
    arguments = ["template", request.reference, "--include-crds", *request.pull_flags, *request.render_flags]
    if cluster:
        resources = discover(cluster).resources
        served = {f"{r.api_version}{kind}" for r in resources for kind in ("", f"/{r.kind}")}
        arguments += ["--kube-version", cluster.git_version, *(f"-a{name}" for name in sorted(served))]

    def render() -> Source:
        output = helm.output(arguments, RENDERING).decode(errors="replace")
        return source_of(documents_of(output, "the chart"), chart_version(Path(request.reference)))

    return _without_throwaway_cas(replace(render(), request=request), render)


def render_release(
    helm: Helm, request: ChartRequest, command: Sequence[str], cluster: Cluster, *, skip_crds: bool = False
) -> tuple[Source, Release]:
    """Dry-run `command` (`upgrade shop`, say) with the real reused values, `lookup` and capabilities."""
    arguments = dry_run_arguments(request, command)

    def render() -> tuple[Source, Release]:
        try:
            release = _dry_run(helm, [*arguments, *request.post_renderer_flags])
            documents = documents_of(release.manifest, "the chart")
        except HelmError as error:
            if "unknown flag: --take-ownership" in error.output:
                problem = "this Helm is too old to plan a release"
                raise HelmError(problem, "Use Helm 3.17 or newer.") from error
            lacks_kind = any(phrase in error.output for phrase in _UNKNOWN_KIND)
            if not lacks_kind or "current release" in error.output:
                raise
            release, documents = _dry_run_captured(helm, arguments, request.post_renderer_flags)
        in_folders = [] if skip_crds else crds_folders(helm, Path(request.reference), release, cluster)
        return source_of((*in_folders, *documents, *hooks_of(release)), chart_of(release)), release

    source, release = render()
    if source.crds:
        source = replace(source, looks_up_crds=may_look_up_crds(Path(request.reference)))
    return _without_throwaway_cas(replace(source, request=request), lambda: render()[0]), release


def _dry_run(helm: Helm, arguments: list[str], env: dict[str, str] | None = None) -> Release:
    output = helm.output(arguments, RENDERING, env)
    # Progress from fetching dependencies may come first.
    return Release(orjson.loads(output.rstrip().rpartition(b"\n")[2]))


def _dry_run_captured(
    helm: Helm, arguments: list[str], post_renderer_flags: Sequence[str]
) -> tuple[Release, tuple[Document, ...]]:
    capture = Path(tempfile.mkdtemp(dir=helm.scratch)) / "render.yaml"
    capture.touch()
    flags, env = post_renderer(helm, "kubectl_crdsafe.clients.capture", capture)
    record = _dry_run(helm, [*arguments, *flags], env).record
    # Helm itself was handed a placeholder.
    release = Release(record | {"manifest": capture.read_text("utf-8")})
    documents = tuple(map(_as_helm_3_gives_it, documents_of(release.manifest, "the chart")))
    return release, _post_rendered(helm, documents, post_renderer_flags) if post_renderer_flags else documents


def _as_helm_3_gives_it(document: Document) -> Document:
    """Helm 4 tells a post-renderer each file's name in an annotation, which is not part of the object."""
    annotations = dig(document.manifest, "metadata", "annotations")
    origin = annotations.pop("postrenderer.helm.sh/postrender-filename", None) if annotations else None
    if origin and not annotations:
        del document.manifest["metadata"]["annotations"]
    return replace(document, origin=origin or document.origin)


def _post_rendered(helm: Helm, documents: Sequence[Document], flags: Sequence[str]) -> tuple[Document, ...]:
    """Helm runs one post-renderer, so the user's gets the captured render as a chart of its own."""
    chart = Path(tempfile.mkdtemp(dir=helm.scratch))
    (chart / "templates").mkdir()
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: chart, version: 0.0.0}")
    for number, document in enumerate(documents):
        (chart / f"{number}.txt").write_text(dump_documents([document.manifest]), "utf-8")
        (chart / "templates" / f"{number:05}.yaml").write_text(f'{{{{ .Files.Get "{number}.txt" }}}}')
    output = helm.output(["template", str(chart), *flags], "run the post-renderer").decode(errors="replace")
    return tuple(replace(document, origin="the chart") for document in documents_of(output, "the chart"))


def crds_folders(helm: Helm, chart: Path, release: Release, cluster: Cluster) -> list[Document]:
    """A release holds the chart's own `crds/`, but not those of its subcharts."""
    if not has_subchart_crds(chart):
        return crds_folder_of(release)
    folder = Path(tempfile.mkdtemp(dir=helm.scratch))
    copy_without_templates(chart, folder / "chart")
    flags = ["--kube-version", cluster.git_version]
    # Under --reuse-values the release's defaults are the old chart's, and they can disable a subchart.
    given = {"defaults": dig(release.record, "chart", "values"), "config": release.record.get("config")}
    for name, values in given.items():
        (folder / name).write_bytes(orjson.dumps(values or {}))
        flags += ["--values", str(folder / name)]
    arguments = ["template", str(folder / "chart"), "--include-crds", *flags]
    output = helm.output(arguments, "read the chart's crds/")
    return list(documents_of(output.decode(errors="replace"), "the chart"))


def _without_throwaway_cas(source: Source, render_again: Callable[[], Source]) -> Source:
    """A CA that differs between two renders is generated, and Helm's real render will have yet another."""

    def bundle(crd: Crd) -> object:
        return crd.placement is not Placement.CRDS_FOLDER and (crd.conversion_webhook or {}).get("caBundle")

    if not any(map(bundle, source.crds)):
        return source
    stable = {(crd.name, bundle(crd)) for crd in render_again().crds}
    crds = (
        crd.with_ca_bundle(None) if bundle(crd) and (crd.name, bundle(crd)) not in stable else crd
        for crd in source.crds
    )
    return replace(source, crds=tuple(crds))
