import base64
import json
import os

import pytest
import yaml

from tests.support import binaries
from tests.support.builders import crd
from tests.support.charts import config_map, when, write_chart
from tests.support.shell import Shell
from tests.support.shop import SMALL, WIDE

OPTIONS, WAVE = "argocd.argoproj.io/sync-options", "argocd.argoproj.io/sync-wave"
CA = base64.b64encode(b"-----BEGIN CERTIFICATE-----\nlasting\n").decode()


def export(sh, *arguments, **options):
    return sh.crdsafe("export", *arguments, env={"KUBECONFIG": os.devnull}, **options)


def documents(result):
    return list(yaml.safe_load_all(result.out))


def converted(service, namespace, bundle):
    config = {"service": {"name": service, "namespace": namespace}, "caBundle": bundle}
    return {"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": config}}


def test_it_exports_what_apply_would_choose_and_the_server_takes_it(shop):
    sh, gadgets = shop.sh, shop.crd(kind="Gadget")
    chart = shop.chart(
        crds=[shop.crd(SMALL), config_map("stowaway")],
        templates=[shop.crd(WIDE), when(".Values.gadgets", gadgets), shop.crd(kind="Gizmo")],
    )
    flags = "--set", "gadgets=true", "--exclude", "gizmos.*"
    result = export(sh, chart, *flags)
    assert documents(result) == [gadgets, shop.crd(WIDE)]
    assert "using shop/templates/0.yaml, which differs from shop/crds/0.yaml" in result.err
    assert "ConfigMap stowaway" in result.err

    sh.kubectl("apply", "--server-side", "-f", "-", stdin=result.out)
    assert sh.crdsafe("diff", chart, *flags, "-o", "json").json()["verdict"] == "unchanged"
    dump = sh.kubectl("get", "crd", shop.name, "-o", "yaml", "--show-managed-fields").out
    [cleaned] = documents(export(sh, "-f", "-", stdin=dump))
    assert (list(cleaned), cleaned["metadata"]) == (list(gadgets), {"name": shop.name})


@pytest.mark.parametrize("helm", binaries.HELM_VERSIONS)
def test_nothing_of_one_release_or_one_render_is_left(plane, tmp_path, helm):
    sh = Shell(plane, tmp_path, helm)
    labels = {"app.kubernetes.io/version": "1.2.3"}
    noise = {
        "app.kubernetes.io/instance": "{{ .Release.Name }}",
        "app.kubernetes.io/managed-by": "{{ .Release.Service }}",
    }
    annotations = {"helm.sh/hook": "pre-install", "rolled": "{{ randAlphaNum 20 }}"}
    throwaway = "{{ (genCA `ca` 1).Cert | b64enc }}"
    template = crd(
        metadata={"labels": labels | noise, "annotations": annotations},
        conversion=converted("{{ .Release.Name }}-webhook", "{{ .Release.Namespace }}", throwaway),
    )
    chart = write_chart(tmp_path / "chart", templates=[template])

    unnamed = export(sh, chart, expect=1)
    assert (unnamed.out, "with --release NAME -n NAMESPACE" in unnamed.err) == ("", True)
    result = export(sh, chart, "--release", "shop", "-n", "sales")
    [found] = documents(result)
    assert found["metadata"] == {"name": "widgets.example.com", "labels": labels}
    config = found["spec"]["conversion"]["webhook"]["clientConfig"]
    assert config == {"service": {"name": "shop-webhook", "namespace": "sales"}}
    assert "something must inject a caBundle" in result.err


def test_a_ca_stays_unless_it_is_injected_and_the_order_of_the_input_does_not_matter(sh):
    injected = {"annotations": {"cert-manager.io/inject-ca-from": "sales/webhook"}}
    conversion = converted("webhook", "sales", CA)
    crds = [crd(conversion=conversion), crd(kind="Gadget", metadata=injected, conversion=conversion)]
    result = export(sh, "-f", sh.write("one.yaml", *crds))
    assert [CA in json.dumps(found) for found in documents(result)] == [False, True]
    assert result.err == ""
    backwards = json.loads(json.dumps(crds[::-1]), object_pairs_hook=lambda pairs: dict(pairs[::-1]))
    assert export(sh, "-f", sh.write("other.yaml", *backwards)).out == result.out


def test_a_chart_is_told_the_version_and_the_apis_of_the_cluster(sh):
    gate = "and (.Capabilities.APIVersions.Has `acme.io/v1`) (eq .Capabilities.KubeVersion.Minor `27`)"
    chart = write_chart(sh.home / "chart", templates=[when(gate, crd())])
    assert "no CRD to export" in export(sh, chart, expect=1).err
    assert documents(export(sh, chart, "--kube-version", "1.27.0", "--api-versions", "acme.io/v1")) == [crd()]


def test_marks_for_argo_cd_and_flux(sh):
    own = {OPTIONS: "Replace=true, Force=true,Prune=confirm,Validate=false", WAVE: "-5"}
    late = crd(kind="Gizmo", metadata={"annotations": {WAVE: "3"}})
    source = sh.write("crds.yaml", crd(kind="Gadget", metadata={"annotations": own}), late, crd())
    marks = [d["metadata"]["annotations"] for d in documents(export(sh, "-f", source, "--for", "argocd"))]
    assert marks == [
        {OPTIONS: "Prune=false,Validate=false,ServerSideApply=true,Delete=false", WAVE: "-5"},
        *[{OPTIONS: "ServerSideApply=true,Prune=false,Delete=false", WAVE: "-1"}] * 2,
    ]
    force = {"kustomize.toolkit.fluxcd.io/force": "enabled"}
    source = sh.write("forced.yaml", crd(metadata={"annotations": force, "labels": force}))
    [flux] = documents(export(sh, "-f", source, "--for", "flux"))
    assert flux == crd(metadata={"annotations": {"kustomize.toolkit.fluxcd.io/prune": "disabled"}})


def test_a_file_each_replaces_a_link_and_deletes_nothing(sh):
    outside, folder = sh.write("outside.yaml", "mine"), sh.home / "crds"
    sh.write("crds/olds.example.com.yaml", "old")
    sh.write("crds/kustomization.yaml", "resources: []")
    (folder / "widgets.example.com.yaml").symlink_to(outside)
    result = export(sh, "-f", sh.write("in.yaml", crd(), crd(kind="Gadget")), "--output-dir", folder)
    assert {path.name: yaml.safe_load(path.read_text()) for path in folder.iterdir()} == {
        "widgets.example.com.yaml": crd(),
        "gadgets.example.com.yaml": crd(kind="Gadget"),
        "olds.example.com.yaml": "old",
        "kustomization.yaml": {"resources": []},
    }
    assert (outside.read_text(), result.out) == ("mine", "")
    assert result.err.endswith("not in this export: olds.example.com.yaml\n")
    assert "cannot write to" in export(sh, "-f", "in.yaml", "--output-dir", outside, expect=1).err


@pytest.mark.parametrize("group", ["a/../../../escaped.example.com", "a\\..\\escaped.example.com"])
def test_a_name_never_becomes_a_path(sh, group):
    (sh.home / "out" / "crds" / "widgets.a").mkdir(parents=True)
    source = sh.write("in.yaml", crd(kind="Gadget"), crd(group))
    assert "escaped" in export(sh, "-f", source, "--output-dir", "out/crds", expect=1).err
    assert list(sh.home.rglob("*.example.com.yaml")) == []
