"""Where Flux and Argo CD keep kustomize settings of their own, and which folders those are for."""

import re
from collections.abc import Iterator, Sequence

from kubectl_crdsafe.features.convert.files import Checkout, Spot, is_readable, objects_in, text_of, within
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import ObjectPath, group_version_of

KINDS = {
    "Kustomization": "kustomize.toolkit.fluxcd.io",
    "HelmRelease": "helm.toolkit.fluxcd.io",
    "Application": "argoproj.io",
    "ApplicationSet": "argoproj.io",
}
GROUPS = re.compile("|".join(re.escape(f"{group}/v") for group in KINDS.values()))


@frozen
class Deployment:
    deployer: Spot
    # With the keys of a kustomization, or a template of them that cannot be read.
    settings: Spot
    # An empty path is the root. There are none if the objects come from a chart.
    paths: Sequence[str]


def deployments_in(files: Checkout) -> Iterator[Deployment]:
    return (each for top in files.documents_with(GROUPS) for each in deployments_of(top))


def deployments_of(top: Spot) -> Iterator[Deployment]:
    for deployer in objects_in(top):
        kind, spec = deployer.value["kind"], deployer / "spec"
        if KINDS.get(kind) != group_version_of(deployer.value)[0]:
            continue
        if kind == "Kustomization":
            yield Deployment(deployer, spec, [_path_of(spec)])
        elif kind == "HelmRelease":
            yield from (
                Deployment(deployer, each / "kustomize", []) for each in (spec / "postRenderers").items
            )
        else:
            yield from _of_argo(deployer)


def _of_argo(deployer: Spot) -> Iterator[Deployment]:
    """An ApplicationSet merges its template with those of its generators, and with `templatePatch`."""
    text = deployer / "spec" / "templatePatch"
    parts = [deployer / "spec", *(within(text) if isinstance(text.value, str) else ())]
    sources = [each for part in parts for each in part.mappings() if _is_source(each.place)]
    stated = [path for source in sources if (path := _path_of(source))] or [""]
    for source in sources:
        paths = [_path_of(source)] if deployer.value["kind"] == "Application" else stated
        yield Deployment(deployer, source / "kustomize", paths)
    if isinstance(text.value, str) and "patches" in text.value and not is_readable(text_of(text)):
        yield Deployment(deployer, text, [""] if "path:" in text.value else stated)


def _path_of(source: Spot) -> str:
    return str((source / "path").value or "")


def _is_source(place: ObjectPath) -> bool:
    return place[-1:] == ("source",) or place[-2:-1] == ("sources",)


def is_folder_field(place: ObjectPath) -> bool:
    """Whether a deployer has its path there."""
    return place == ("spec", "path") or (place[-1] == "path" and _is_source(place[:-1]))
