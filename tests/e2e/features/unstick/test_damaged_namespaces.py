"""Namespaces that no controller would ever finish deleting."""

import json

from tests.support.plane import wait_for
from tests.support.stored import MERGE
from tests.support.stuck import CLEANUP, NOW, actions, delete_namespace, exists, manifest, saved_in, stick

ADMISSION = "admissionregistration.k8s.io/v1"
JSON = ("-o", "json")


def force_away(plane, name):
    path = f"/api/v1/namespaces/{name}"
    live = plane.api("DELETE", path)
    plane.api("PUT", f"{path}/finalize", live | {"spec": {}})
    wait_for(lambda: not exists(plane, path), f"{name} to go")
    return path


def test_objects_in_a_namespace_that_was_forced_away(sh, widgets, namespace):
    stick(widgets, "slow")
    widgets.apply("bystander", {"size": 4711})
    path = force_away(sh.plane, namespace)

    blocked = sh.crdsafe("unstick", f"namespace/{namespace}", *NOW, *JSON, expect=3)
    assert "widget/bystander" in blocked.findings("block")["namespace-forced-away"]["message"]
    assert (set(widgets.all()), exists(sh.plane, path)) == ({"slow", "bystander"}, False)

    cleared = sh.crdsafe(
        "unstick", f"namespace/{namespace}", *NOW, *JSON, f"--allow=namespace-forced-away:{namespace}"
    )
    assert (widgets.all(), exists(sh.plane, path)) == ({}, False)
    assert b"4711" in saved_in(cleared)


def test_it_needs_no_waiver_where_all_that_is_left_was_being_deleted(sh, widgets, namespace):
    stick(widgets, "slow")
    force_away(sh.plane, namespace)

    cleared = sh.crdsafe("unstick", f"{widgets.crd}/slow", "-n", namespace, *NOW, *JSON)

    assert actions(cleared)[0] == f"resume-namespace-deletion namespaces/{namespace}"
    assert widgets.all() == {}


def test_a_namespace_that_a_killed_run_created_is_not_deleted_unasked(sh, namespace):
    sh.kubectl("label", "namespace", namespace, "crdsafe-unstick-bypass=true")

    said = sh.crdsafe("unstick", "-n", namespace, *NOW).err

    assert f"kubectl delete namespace {namespace}" in said
    metadata = sh.plane.api("GET", f"/api/v1/namespaces/{namespace}")["metadata"]
    assert ("deletionTimestamp" in metadata, "crdsafe-unstick-bypass" in metadata["labels"]) == (False, False)


def test_finalizers_in_the_wrong_place_and_a_third_partys_in_the_spec(sh, group):
    name, sweep = group.partition(".")[0], "example.com/sweep"
    spec = {"finalizers": [sweep, "kubernetes"]}
    sh.plane.api(
        "POST", "/api/v1/namespaces", manifest("v1", "Namespace", name, None, ["kubernetes"], spec=spec)
    )
    sh.apply(manifest("v1", "ConfigMap", "held", name, ["kubernetes"]))
    path, target = delete_namespace(sh.plane, name), (f"namespace/{name}", *NOW, *JSON)

    early = sh.crdsafe("unstick", *target, "--finalizer", sweep, expect=3)
    assert (actions(early), sh.plane.api("GET", path)["spec"]) == ([], spec)

    unnamed = sh.crdsafe("unstick", *target, expect=3)
    assert f"--finalizer {sweep}" in unnamed.findings("block")["finalizer-held"]["remedy"]
    assert sh.plane.api("GET", path)["spec"] == {"finalizers": [sweep]}

    sh.crdsafe("unstick", *target, "--finalizer", sweep, "--finalizer", "kubernetes")
    assert not exists(sh.plane, path)


def test_an_add_ons_finalizer_under_k8s_io_goes_once_the_add_on_has(sh, widgets, namespace):
    stick(widgets, "edge", "gateway-exists-finalizer.gateway.networking.k8s.io")

    sh.crdsafe("unstick", "-n", namespace, *NOW)

    assert widgets.all() == {}


def test_a_policy_whose_parameters_are_gone_is_bypassed_only_for_the_target(sh, widgets, group, namespace):
    others = type(widgets)(sh.plane, group)
    widgets.apply("box", finalizers=[CLEANUP])
    stick(others, "alone")
    rule = {"apiGroups": [group], "apiVersions": ["v1"], "resources": ["widgets"], "operations": ["UPDATE"]}
    policy = {
        "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "has(params.data)"}],
    }
    reference = {"name": "limits", "parameterNotFoundAction": "Deny"}
    bound = {"policyName": group, "validationActions": ["Deny"], "paramRef": reference}
    sh.apply(
        manifest(ADMISSION, "ValidatingAdmissionPolicy", group, spec=policy),
        manifest(ADMISSION, "ValidatingAdmissionPolicyBinding", group, spec=bound),
    )

    def is_denied():
        return b"no params" in sh.plane.request("PATCH", f"{others.path}/alone?dryRun=All", {}, MERGE).data

    def binding():
        live = sh.plane.api("GET", f"/apis/{ADMISSION}/validatingadmissionpolicybindings/{group}")
        return live["spec"], "crdsafe" in json.dumps(live["metadata"])

    wait_for(is_denied, "the policy")
    before, path = binding(), delete_namespace(sh.plane, namespace)

    blocked = sh.crdsafe("unstick", f"namespace/{namespace}", *NOW, *JSON, expect=3)
    assert f"--allow dead-policy:{group}" in blocked.findings("block")["dead-policy"]["remedy"]
    sh.crdsafe("unstick", f"namespace/{namespace}", *NOW, "--allow", f"dead-policy:{group}")
    assert (exists(sh.plane, path), binding(), is_denied()) == (False, before, True)

    sh.crdsafe("unstick", f"{others.crd}/alone", *NOW, "--allow", f"dead-policy:{group}")
    assert (others.all(), binding()) == ({}, before)
