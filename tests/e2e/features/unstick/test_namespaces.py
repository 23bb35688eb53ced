"""A runner set's built-in objects hold their namespace once its controller has gone."""

import pytest

from tests.support.corpus import corpus_file
from tests.support.stuck import (
    NOW,
    RBAC,
    access,
    actions,
    delete_namespace,
    deploy,
    exists,
    manifest,
    may,
    saved_in,
    verdicts,
)

PROTECTION = "actions.github.com/cleanup-protection"
ACCOUNT = "arc-systems/arc-gha-rs-controller"


def from_corpus(sh):
    crds, objects = (
        corpus_file(f"actions-runner-controller/0.9.0.{n}", sh.home) for n in ("crds", "objects")
    )
    sh.kubectl("apply", "--server-side", "-f", crds)
    sh.wait_established("autoscalingrunnersets.actions.github.com")
    sh.apply(manifest("v1", "Namespace", "arc-runners"))
    sh.kubectl("apply", "-f", objects)
    return "arc-runners"


def our_own(sh):
    held = {"namespace": "runners", "finalizers": [PROTECTION]}
    managing = [may("update", "", "secrets", "serviceaccounts"), may("update", RBAC, "roles", "rolebindings")]
    sh.apply(
        manifest("v1", "Namespace", "runners"),
        manifest("v1", "Secret", "token", **held),
        manifest("v1", "ServiceAccount", "runner", **held),
        *access("runner", "runners/runner", [may("create", "", "pods")], **held),
        *access("manager", ACCOUNT, managing, **held),
    )
    return "runners"


@pytest.mark.parametrize("install", [pytest.param(from_corpus, marks=pytest.mark.long), our_own])
def test_a_running_controller_keeps_its_finalizer_unless_named_and_an_absent_one_does_not(sh, install):
    namespace = install(sh)
    deploy(sh, ACCOUNT)
    path, command = delete_namespace(sh.plane, namespace), ("unstick", f"namespace/{namespace}", *NOW)
    held = sh.crdsafe(*command, "--timeout", "0", expect=3).out
    assert f"{PROTECTION} on 6 objects: controller running" in held
    assert f"Deployment {ACCOUNT} (1 of 1 ready) may update" in held
    assert f"Gone: namespace/{namespace}." in sh.helm_crdsafe(*command, "--finalizer", PROTECTION).out

    sh.apply(manifest("v1", "Namespace", namespace))
    assert sh.kubectl("get", "secrets,roles,rolebindings", "-n", namespace, "-o", "name").out == ""

    sh.kubectl("delete", "deployment", "-n", *ACCOUNT.split("/"))
    deploy(sh, "backup/snapshotter")
    sh.apply(*access("snapshotter", "backup/snapshotter", [may("*", "*", "*")]))
    delete_namespace(sh.plane, install(sh))
    cleared = sh.crdsafe(*command, "-o", "json")
    assert verdicts(cleared) == {PROTECTION: "absent"}
    assert actions(cleared)[0].startswith("remove-finalizer secrets/")
    assert len(actions(cleared)) == saved_in(cleared).count(f'"finalizers":["{PROTECTION}"]'.encode()) == 6
    assert not exists(sh.plane, path)


def test_a_dead_api_service_is_removed_only_with_consent_and_only_if_its_service_is_gone(sh, namespace):
    name, service = "v1.metrics.acme.io", {"namespace": "default", "name": "metrics"}
    spec = {"group": "metrics.acme.io", "version": "v1", "groupPriorityMinimum": 9, "versionPriority": 9}
    sh.apply(
        manifest("v1", "Service", "metrics", "default", spec={"ports": [{"port": 443}]}),
        manifest("apiregistration.k8s.io/v1", "APIService", name, spec={**spec, "service": service}),
    )
    path = delete_namespace(sh.plane, namespace)
    command = ("unstick", f"namespace/{namespace}", "--yes")

    kept = sh.crdsafe(*command, "--allow", "dead-apiservice", expect=3)
    assert "its Service default/metrics still exists" in kept.out
    sh.kubectl("delete", "service", "metrics")
    named = sh.crdsafe(*command, "--allow", "dead-webhook", expect=3)
    assert f"--allow dead-apiservice:{name}" in named.out
    assert "metrics.acme.io/v1: its API server does not answer" in named.out

    cleared = sh.crdsafe(*command, "--allow", "dead-apiservice", "-o", "json")
    assert actions(cleared) == [f"remove-apiservice apiservices.apiregistration.k8s.io/{name}"]
    assert not exists(sh.plane, path)
    assert name.encode() in saved_in(cleared)
