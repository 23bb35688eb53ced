import json

import pytest

from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.errors import HelmError, InputError
from kubectl_crdsafe.releases.chart import may_look_up_crds
from kubectl_crdsafe.releases.chart_request import ChartRequest
from kubectl_crdsafe.releases.render import documents_of, render_release
from tests.support.builders import crd, widget
from tests.support.charts import config_map, write_chart

# Helm installs each of these, and reads no further than it must.
SLOPPY = [
    json.dumps(config_map()) + "\n}",
    "# indented\n  apiVersion: apps/v1\n  kind: Deployment\nstray: 1",
    "apiVersion: v1\nkind: ConfigMap\ndata: {a: b:, c: d}",
]


@pytest.mark.parametrize("text", SLOPPY)
@pytest.mark.parametrize("source_line", ["# Source: shop/templates/a.yaml\n", ""])
def test_sloppy_yaml_in_a_built_in_object_does_not_hide_the_rest(text, source_line):
    manifest = "".join(
        f"---\n{source_line}{part}\n" for part in (json.dumps(crd()), text, json.dumps(widget()))
    )

    assert [document.manifest for document in documents_of(manifest, "the chart")] == [crd(), widget()]


@pytest.mark.parametrize(
    "manifest", [crd(), widget(), {"apiVersion": "v1", "kind": "List", "items": [crd()]}]
)
def test_a_crd_or_custom_resource_is_never_passed_over(manifest):
    with pytest.raises(InputError, match="not valid"):
        documents_of(json.dumps(manifest) + "\n}", "the chart")


@pytest.mark.parametrize(
    ("action", "found"),
    [
        ('lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" ""', True),
        ('lookup $api $kind "" ""', True),
        ('lookup "v1" "Secret" "" ""', False),
    ],
)
def test_a_lookup_of_crds_is_found_in_a_subchart(tmp_path, action, found):
    write_chart(tmp_path)
    write_chart(tmp_path / "charts" / "sub", templates=[f"{{{{ {action} }}}}"])

    assert may_look_up_crds(tmp_path) is found


def test_a_helm_that_is_too_old_is_not_blamed_on_the_users_flags(tmp_path, monkeypatch):
    old = tmp_path / "helm"
    old.write_text("#!/bin/sh\necho 'Error: unknown flag: --take-ownership' >&2; exit 1")
    old.chmod(0o755)
    monkeypatch.setenv("HELM_BIN", str(old))

    with pytest.raises(HelmError, match="too old"):
        render_release(Helm(None), ChartRequest("chart"), ("upgrade", "shop"), cluster=None)
