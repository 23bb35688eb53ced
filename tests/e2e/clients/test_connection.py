import json
import os
import sys
from urllib.parse import urlsplit

import pytest

from kubectl_crdsafe.clients import kubeconfig
from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.kube.connection import Connection
from tests.support.charts import when
from tests.support.plane import free_port

NO_KUBECONFIG = {"KUBECONFIG": os.devnull}


def with_user(shop, user, **options):
    return {
        "KUBECONFIG": str(shop.sh.write("kubeconfig", shop.sh.plane.kubeconfig_data(user=user, **options)))
    }


def test_flags_alone_reach_the_cluster_and_helm_gets_the_same_target(shop):
    plane = shop.sh.plane
    chart = shop.chart(templates=[when(f'lookup "v1" "Namespace" "" "{shop.namespace}"', shop.crd())])
    base = ["diff", chart, "--release", "shop", "-o", "json", "--server", plane.url, "--token", plane.token]
    stray = {**NO_KUBECONFIG, "HELM_KUBECONTEXT": "left-over-in-the-shell"}

    for trust in (
        [
            "--certificate-authority",
            plane.ca_file,
            "--tls-server-name",
            "kubernetes",
            "--request-timeout=30s",
        ],
        ["--insecure-skip-tls-verify=true"],
    ):
        assert [entry["name"] for entry in shop.sh.crdsafe(*base, *trust, env=stray).json()["crds"]] == [
            shop.name
        ]
    assert "certificate" in shop.crdsafe("diff", shop.crd(), flags=base[-4:], env=NO_KUBECONFIG, expect=1).err


def test_helm_follows_flags_that_it_has_no_setting_for(shop):
    config = shop.sh.plane.kubeconfig_data(user={"token": "wrong"})
    config["users"].append({"name": "right", "user": {"token": shop.sh.plane.token}})
    command = [
        "diff",
        shop.chart(crds=[shop.crd()]),
        "--release",
        "shop",
        "--kubeconfig",
        shop.sh.write("k", config),
    ]

    shop.sh.crdsafe(*command, expect=1)
    assert f"+ {shop.name}" in shop.sh.crdsafe(*command, "--user", "right").out


def test_a_credential_plugin_is_run_and_its_failure_is_not_anonymity(shop):
    version = "client.authentication.k8s.io/v1"
    answer = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": shop.sh.plane.token}}

    def plugin(code):
        return with_user(
            shop, {"exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", code]}}
        )

    shop.crdsafe("diff", shop.crd(), env=plugin(f"print({json.dumps(answer)!r})"))
    failed = shop.crdsafe("diff", shop.crd(), env=plugin("exit('please log in')"), expect=1)

    assert "please log in" in failed.err


def test_in_cluster_config(plane, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(plane.token)
    (tmp_path / "namespace").write_text("jobs")
    (tmp_path / "ca.crt").write_bytes(plane.ca_file.read_bytes())
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(urlsplit(plane.url).port))

    cluster = Cluster(Connection())

    assert (cluster.crd("absent.example.com"), cluster.target.namespace) == (None, "jobs")


def test_forbidden_is_never_read_as_absent(shop):
    impersonating = with_user(shop, {"token": shop.sh.plane.token, "as": "nobody"})

    denied = shop.crdsafe("apply", shop.crd(), env=impersonating, expect=1)

    assert (denied.out, shop.live) == ("", None)
    assert f"cannot read CustomResourceDefinition {shop.name}" in denied.err
    assert 'User "nobody"' in denied.err


def test_an_unreachable_cluster_is_named(shop):
    server = f"https://127.0.0.1:{free_port()}"

    failed = shop.crdsafe("diff", shop.crd(), env=with_user(shop, None, server=server), expect=1)

    assert f"cannot reach {server} (context test)" in failed.err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        ("", "empty"),
        ("kind: [unclosed", "line"),
        ("replicaCount: 2", "--values"),
        ("{{- if .Values.crds }}\nkind: CustomResourceDefinition\n{{- end }}", "template"),
        (
            "apiVersion: apiextensions.k8s.io/v1beta1\nkind: CustomResourceDefinition\nmetadata: {name: a.b}",
            "v1beta1",
        ),
    ],
)
def test_a_bad_file_is_one_message_and_nothing_is_written(shop, content, cause):
    if content is not None:
        shop.sh.write("bad.yaml", content)

    failed = shop.crdsafe("apply", shop.crd(), flags=["-f", "bad.yaml"], expect=1)

    problem, next_step = failed.err.splitlines()
    assert "bad.yaml" in problem
    assert cause in failed.err.lower()
    assert next_step.endswith(".")
    assert shop.live is None


def test_other_bad_input(shop):
    twice = shop.crdsafe("diff", shop.crd(), shop.crd(scope="Cluster"), expect=1)
    no_helm = shop.sh.crdsafe("diff", shop.chart(), env={"HELM_BIN": "no-such-helm"}, expect=1)
    no_chart = shop.sh.crdsafe("diff", "./absent", expect=1)
    no_crd = shop.crdsafe("diff", shop.widget())

    assert f"two different CRDs are named {shop.name}" in twice.err
    assert "no-such-helm was not found" in no_helm.err
    assert "./absent: no such chart" in no_chart.err
    assert no_crd.json()["verdict"] == "unchanged"
    assert "Give one chart" in shop.sh.crdsafe("diff", expect=1).err
