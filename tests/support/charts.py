"""Small charts, written to a folder."""

import json

KEEP = {"annotations": {"helm.sh/resource-policy": "keep"}}


def config_map(name="settings", **metadata):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, **metadata}}


def hook(manifest, events):
    return {**manifest, "metadata": {**manifest["metadata"], "annotations": {"helm.sh/hook": events}}}


def own(manifest):
    """The manifest without its namespace, as a chart would have it."""
    return {**manifest, "metadata": {k: v for k, v in manifest["metadata"].items() if k != "namespace"}}


def when(condition, manifest):
    return f"{{{{- if {condition} }}}}\n{json.dumps(manifest, indent=1)}\n{{{{- end }}}}\n"


def write_chart(
    folder, version="1.0.0", *, name="shop", crds=(), templates=(), values=None, part=None, **metadata
):
    """A manifest is a mapping, or the text of a template. Every chart also has a ConfigMap.

    `part` is the content of a subchart.
    """
    if part:
        write_chart(folder / "charts" / "part", version, name="part", **part)
    folder.mkdir(parents=True, exist_ok=True)
    chart = {"apiVersion": "v2", "name": name, "version": version, **metadata}
    (folder / "Chart.yaml").write_text(json.dumps(chart))
    (folder / "values.yaml").write_text(json.dumps(values or {}))
    marker = config_map(f"{{{{ .Release.Name }}}}-{name}")
    for place, manifests in ("crds", crds), ("templates", [*templates, marker]):
        for number, manifest in enumerate(manifests):
            (folder / place).mkdir(exist_ok=True)
            text = manifest if isinstance(manifest, str) else json.dumps(manifest, indent=1)
            (folder / place / f"{number}.yaml").write_text(text)
    return folder
