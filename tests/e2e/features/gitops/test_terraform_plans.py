"""Plans that are written out here, for what the providers do that a plan does not spell out."""

import json

from tests.support.charts import KEEP, when, write_chart
from tests.support.gitops import (
    NARROWER,
    OLD,
    WIDER,
    blocks,
    crd_for,
    diff_here,
    manifest,
    note,
    put_in_use,
)

REPLACE, UPDATE, CREATE = ["delete", "create"], ["update"], ["create"]


def resource(kind, name, actions, before, after):
    change = {"actions": actions, "before": before, "after": after, "after_unknown": {}}
    return {"address": f"{kind}.{name}", "mode": "managed", "type": kind, "name": name, "change": change}


def kubectl_manifest(name, actions, before, after):
    sides = (side and {"yaml_body": "\n---\n".join(map(json.dumps, side))} for side in (before, after))
    return resource("kubectl_manifest", name, actions, *sides)


def blocked(sh, *resources, **configuration):
    file = sh.write("plan.json", {"resource_changes": resources, "configuration": configuration})
    return {
        name.partition(".")[2]: rules for name, rules in blocks(diff_here(sh, terraform_plan=file)).items()
    }


def test_a_replacement_is_judged_by_what_was_there_and_only_the_first_document_counts(sh, group, namespace):
    names = "shifted", "replaced", "updated", "first", "second"
    old, wider, narrower = ({n: crd_for(n, v, group) for n in names} for v in (OLD, WIDER, NARROWER))
    put_in_use(sh, namespace, *old.values())
    account = manifest("v1", "ServiceAccount", "shop", namespace)

    assert blocked(
        sh,
        kubectl_manifest("shifted", REPLACE, [old["shifted"]], [account]),
        kubectl_manifest("built-in", REPLACE, [note()], [account]),
        kubectl_manifest("replaced", REPLACE, [old["replaced"]], [wider["replaced"]]),
        kubectl_manifest("updated", UPDATE, [old["updated"]], [wider["updated"]]),
        kubectl_manifest("first", UPDATE, [old["first"], account], [narrower["first"], account]),
        kubectl_manifest("second", UPDATE, [account, old["second"]], [account, narrower["second"]]),
    ) == {"shifted": "crd-pruned", "replaced": "crd-recreated", "first": "field-removed"}


def test_a_provider_with_an_alias_blocks_a_crd_unless_it_names_this_context(sh, group):
    providers = {
        "default": "kubectl",
        "spoke": "kubectl.spoke",
        "here": "kubectl.here",
        "no-crd": "kubectl.spoke",
    }
    stated = {
        f"kubectl.{alias}": {"alias": alias, "expressions": {"config_context": {"constant_value": context}}}
        for alias, context in (("spoke", "spoke"), ("here", "test"))
    }
    contents = {name: crd_for(name, group=group) for name in providers} | {"no-crd": note()}
    configured = [
        {"address": f"kubectl_manifest.{n}", "provider_config_key": key} for n, key in providers.items()
    ]

    assert blocked(
        sh,
        *(kubectl_manifest(name, CREATE, None, [content]) for name, content in contents.items()),
        provider_config=stated,
        root_module={"resources": configured},
    ) == {"spoke": "release-unreadable"}


def test_a_literal_is_yaml_and_sets_one_key_with_its_dots(sh, group, namespace):
    def release(name, **setting):
        switch = 'index .Values "lean.crds"'
        templates = [
            when(switch, crd_for(name, NARROWER, group)),
            when(f"not ({switch})", crd_for(name, OLD, group)),
        ]
        state = {"name": name, "namespace": namespace, "take_ownership": True}
        state["chart"] = str(write_chart(sh.home / name, templates=templates))
        return resource(
            "helm_release", name, CREATE, None, state | {"set": [{"name": "lean.crds", **setting}]}
        )

    put_in_use(sh, namespace, *(crd_for(name, group=group) for name in ("literal", "off", "nested")))

    assert blocked(
        sh,
        release("literal", value="true", type="literal"),
        release("off", value="[]", type="literal"),
        release("nested", value="true"),
    ) == {"literal": "field-removed"}


def test_force_update_wipes_the_mark_that_would_save_a_crd_from_a_rollback(sh, group, namespace):
    def release(name, **arguments):
        chart = write_chart(sh.home / name)
        sh.helm("install", name, chart, "-n", namespace, "--server-side=false")
        write_chart(chart, WIDER, templates=[crd_for(name, group=group)])
        state = {"name": name, "namespace": namespace, "chart": str(chart), "atomic": True}
        return resource("helm_release", name, UPDATE, state, state | {"take_ownership": True, **arguments})

    put_in_use(sh, namespace, *(crd_for(name, group=group, **KEEP) for name in ("forced", "patched")))

    assert blocked(sh, release("forced", force_update=True), release("patched")) == {
        "forced": "helm-deletes-crd"
    }


def test_what_a_plan_does_not_hold_and_arguments_that_are_not_known_block(sh, group, namespace):
    cases = {
        "write-only": {"set_wo": [{"name": "token"}]},
        "post-rendered": {"postrender": {"binary_path": "./patch.sh"}},
        "novel": {"novelty": True},
        "harmless": {"timeout": 60},
    }
    resources, configured = [], []
    for name, arguments in cases.items():
        chart = write_chart(sh.home / name, templates=[when("not .Values.token", crd_for(name, group=group))])
        state = {"name": name, "namespace": namespace, "chart": str(chart), **arguments}
        resources.append(resource("helm_release", name, CREATE, None, state))
        configured.append({"address": f"helm_release.{name}", "expressions": {key: {} for key in state}})

    found = blocked(sh, *resources, root_module={"resources": configured})

    assert found == dict.fromkeys(cases.keys() - {"harmless"}, "release-unreadable")


def test_a_value_that_is_known_only_after_the_apply_blocks_if_a_crd_depends_on_it(sh, group, namespace):
    resources = []
    for name, key in ("reading", "role"), ("apart", "other"):
        chart = write_chart(sh.home / name, templates=[when(f".Values.{key}", crd_for(name, group=group))])
        state = {"name": name, "namespace": namespace, "chart": str(chart), "set": [{"name": "role"}]}
        resources.append(resource("helm_release", name, CREATE, None, state))
        resources[-1]["change"]["after_unknown"] = {"set": [{"value": True}]}

    assert blocked(sh, *resources) == {"reading": "release-unreadable"}


def test_a_release_that_the_state_has_and_no_secret_records_is_judged_by_its_chart(sh, group, namespace):
    put_in_use(sh, namespace, crd_for("kept", group=group))
    chart = write_chart(sh.home / "chart", templates=[crd_for("kept", group=group)])
    state = {
        "name": "shop",
        "namespace": namespace,
        "chart": str(chart),
        "set": [{"name": "n", "value": "2"}],
    }

    found = blocked(sh, resource("helm_release", "shop", ["delete"], state, None))

    assert found == {"shop": "helm-deletes-crd release-unreadable"}


def test_a_crd_with_no_objects_may_be_replaced_to_change_its_scope(sh, group):
    old = crd_for("empty", group=group)
    sh.apply(old)
    new = old | {"spec": old["spec"] | {"scope": "Cluster"}}

    assert blocked(sh, kubectl_manifest("empty", UPDATE, [old], [new])) == {
        "empty": "immutable-field-changed"
    }
    assert blocked(sh, kubectl_manifest("empty", REPLACE, [old], [new])) == {}
