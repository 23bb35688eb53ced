"""Helm goes to the cluster, the namespace and the identity that crdsafe resolved."""

import json
from dataclasses import replace
from urllib.parse import urlsplit

import pytest

from kubectl_crdsafe.cli.terminal import Terminal
from kubectl_crdsafe.clients.kubeconfig import SERVICE_ACCOUNT
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.kube.connection import Connection
from tests.support.mounts import with_private_mounts
from tests.support.plane import free_port
from tests.support.proxy import Proxy


@pytest.mark.parametrize("by_flag", [False, True], ids=["plugin", "stand-in with --kubeconfig"])
def test_a_kubeconfig_that_changes_during_the_run_does_not_move_helm(helm_shop, by_flag):
    shop, plane = helm_shop, helm_shop.sh.plane
    elsewhere = plane.kubeconfig_data(name="other", server=f"https://127.0.0.1:{free_port()}")

    def switch(request, forward):
        shop.sh.write("proxy-kubeconfig", elsewhere)
        return forward()

    with Proxy(plane, switch) as proxy:
        env, chart = proxy.env(shop.sh.home), shop.chart(crds=[shop.crd()])
        if by_flag:
            shop.sh.run(
                "crdsafe-helm",
                "--kubeconfig",
                env["KUBECONFIG"],
                "install",
                "shop",
                chart,
                "-n",
                shop.namespace,
            )
        else:
            shop.guarded("install", chart, env=env)

    assert (shop.revision(), shop.fields) == (1, {"size"})


def test_copies_of_an_invocation_share_its_target(sh):
    file = sh.write("kubeconfig", sh.plane.kubeconfig_data())
    first = Invocation("kubectl crdsafe", "diff", Connection(kubeconfig=str(file)), Terminal())
    early = replace(first, yes=True)
    assert first.cluster.target.name == "test"

    sh.write("kubeconfig", sh.plane.kubeconfig_data(name="other"))

    assert early.cluster is first.cluster is replace(first, dry_run=True).cluster
    assert (
        replace(first, connection=replace(first.connection, context="other")).cluster.target.name == "other"
    )


def test_a_providers_token_stays_in_the_users_own_kubeconfig(shop):
    """Helm saves a renewed one to the file that it was given."""
    user = {"token": shop.sh.plane.token, "auth-provider": {"name": "oidc", "config": {}}}
    file = shop.sh.write("kubeconfig", shop.sh.plane.kubeconfig_data(user=user))
    helm = shop.sh.write("spy", '#!/bin/sh\necho "Error: $KUBECONFIG $HELM_KUBECONTEXT" >&2; exit 1')
    helm.chmod(0o700)

    said = shop.sh.crdsafe(
        "diff", shop.chart(), env={"KUBECONFIG": str(file), "HELM_BIN": str(helm)}, expect=1
    )

    assert f"{file} test" in said.err


@pytest.mark.parametrize("source", ["service account", "POD_NAMESPACE", "no kubeconfig"])
def test_in_a_pod_the_namespace_is_the_one_that_helm_takes(shop, source):
    sh, plane = shop.sh, shop.sh.plane
    sh.write("account/token", plane.token)
    sh.write("account/ca.crt", plane.ca_file.read_text())
    sh.write("account/namespace", "absent" if source == "POD_NAMESPACE" else f"{shop.namespace}\n")
    with_private_mounts(
        sh, f"mount -t tmpfs none /var/run; mkdir -p {SERVICE_ACCOUNT}; cp account/* {SERVICE_ACCOUNT}"
    )
    sh.env |= {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(urlsplit(plane.url).port),
    }
    sh.env |= {
        "service account": {},
        "POD_NAMESPACE": {"POD_NAMESPACE": shop.namespace},
        "no kubeconfig": {"KUBECONFIG": str(sh.write("empty"))},
    }[source]
    chart = shop.chart()

    sh.helm("install", "shop", chart)
    sh.run("crdsafe-helm", "upgrade", "shop", chart)

    assert shop.revision() == 2


def test_the_documented_spelling_of_skipping_tls_keeps_the_next_word(helm_shop):
    chart = helm_shop.chart()
    for _ in range(3):
        helm_shop.helm("upgrade", chart, "--install")

    helm_shop.guarded("rollback", "--kube-insecure-skip-tls-verify=true", "1")

    assert json.loads(helm_shop.helm("history", "-o", "json").out)[-1]["description"] == "Rollback to 1"
