"""A value that is encrypted, missing or in the cluster is never taken for the harmless one."""

from tests.support.builders import crd, widget
from tests.support.charts import config_map, when, write_chart
from tests.support.gitops import (
    NARROWER,
    OLD,
    SCHEMAS,
    blocks,
    crd_for,
    flux_kustomization,
    local_release,
    manifest,
    not_checked,
    plans,
    put_in_use,
    with_metadata,
)

UNREADABLE = "release-unreadable"
ABSENT = [{"kind": "Secret", "name": "absent"}]


def test_missing_values_block_a_new_chart_and_an_edit_that_the_crd_reads_but_no_other_edit(repo):
    def write(edits):
        for name in "bumped", "optional", "switched", "scaled":
            version = edits.get(name, OLD) if name in ("bumped", "optional") else OLD
            write_chart(
                repo.folder / "charts" / name, templates=[when(".Values.crds", crd_for(name, version))]
            )
            values = edits.get(name, {}) if version == OLD else {}
            sources = [ABSENT[0] | {"optional": name == "optional"}]
            repo.write(f"cluster/{name}.yaml", local_release(name, valuesFrom=sources, values=values))

    write({})
    repo.commit()
    write({"bumped": NARROWER, "optional": NARROWER, "switched": {"crds": False}, "scaled": {"replicas": 2}})

    plan = repo.judge_offline()

    assert blocks(plan) == dict.fromkeys(("bumped", "optional", "switched"), UNREADABLE)
    assert "not in the checkout" in not_checked(plans(plan)["scaled"])


def test_an_object_with_an_unknown_value_is_still_evidence_and_is_not_called_invalid(repo):
    repo.write("cluster/apps.yaml", flux_kustomization("apps", "apps", postBuild={"substituteFrom": ABSENT}))
    repo.write("apps/crd.yaml", crd(spec=SCHEMAS[OLD]))
    repo.write("apps/other.yaml", widget(name="other", spec={"size": 1}, namespace="default"))
    repo.commit()
    repo.write("apps/cart.yaml", widget(spec={"size": "${SIZE}", "legacy": "x"}, namespace="default"))
    assert repo.judge_offline().findings == ()

    repo.commit()
    repo.write("apps/crd.yaml", crd(spec=SCHEMAS[NARROWER]))
    assert blocks(repo.judge_offline()) == {"apps": "field-removed"}


def test_with_no_cluster_a_crd_that_asks_for_an_api_is_named(repo):
    for version in OLD, NARROWER:
        asking = when('.Capabilities.APIVersions.Has "example.com/v1/Thing"', crd_for("shop", version))
        write_chart(repo.folder / "charts/shop", templates=[asking])
        repo.write("cluster/shop.yaml", local_release("shop"))
        if version == OLD:
            repo.commit()

    assert [finding.path for finding in repo.judge_offline().blockers] == [".capabilities"]


def test_stand_ins_hide_no_release_and_no_mark_and_break_no_chart_without_crds(sh, repo, group, namespace):
    settings = {"NS": namespace, "FORCE": "enabled", "TAG": "1.2.3"}
    sh.apply(manifest("v1", "ConfigMap", "settings", namespace, data=settings))
    variables = {"substituteFrom": [{"kind": "ConfigMap", "name": "settings"}]}
    parents = (flux_kustomization(name, name, postBuild=variables) for name in ("apps", "forced"))
    repo.write("cluster/all.yaml", *(with_metadata(each, namespace=namespace) for each in parents))
    forced = {"annotations": {"kustomize.toolkit.fluxcd.io/force": "${FORCE}"}}
    put_in_use(sh, namespace, crd_for("placed", group=group), crd_for("forced", group=group))
    write_chart(repo.folder / "charts/placed", templates=[crd_for("placed", group=group)])
    write_chart(
        repo.folder / "charts/tagged", templates=[when('semverCompare ">1" .Values.tag', config_map())]
    )
    repo.write("apps/placed.yaml", local_release("placed", namespace=namespace, targetNamespace="${NS}"))
    repo.write("apps/tagged.yaml", local_release("tagged", namespace=namespace, values={"tag": "${TAG}"}))
    repo.write("forced/crd.yaml", crd_for("forced", group=group, **forced))
    repo.commit()
    repo.remove("apps/placed.yaml")
    repo.write(
        "apps/tagged.yaml", local_release("tagged", namespace=namespace, values={"tag": "${TAG}", "n": 2})
    )
    repo.write("forced/crd.yaml", crd_for("forced", "1.1.0", group=group, **forced))

    found = blocks(repo.judge())

    assert found == {"placed": f"helm-deletes-crd {UNREADABLE}", "forced": UNREADABLE}
