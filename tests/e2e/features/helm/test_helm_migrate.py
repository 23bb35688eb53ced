"""A release that drops a stored version, as one command."""

import json
import shlex

import pytest

from kubectl_crdsafe.codec.yaml_load import load_documents
from kubectl_crdsafe.kube.crd import Crd, is_crd
from kubectl_crdsafe.schema.diff import same_spec
from tests.support.binaries import HELM_VERSIONS
from tests.support.builders import INTEGER, crd, obj
from tests.support.charts import config_map, when, write_chart
from tests.support.conversion import ConversionWebhook, renaming
from tests.support.shell import Shell
from tests.support.stored import with_status


def uids(objects):
    return {name: item["metadata"]["uid"] for name, item in objects.all().items()}


def once_deployed(plane, widgets):
    """A conversion that works only once Helm has created the ConfigMap `new`."""
    rename = renaming({"v1": "size", "v2": "replicas"})
    controller = f"/api/v1/namespaces/{widgets.namespace}/configmaps/new"

    def convert(manifest, source, target):
        if plane.request("GET", controller).status != 200:
            raise ValueError("the new controller is not running")
        rename(manifest, source, target)

    return convert


@pytest.mark.parametrize(("place", "helm"), [("crds", HELM_VERSIONS[0]), ("templates", HELM_VERSIONS[-1])])
def test_old_and_new_share_no_version_and_the_release_uses_the_old(
    plane, tmp_path, group, widgets, place, helm
):
    sh, release = Shell(plane, tmp_path, helm), ("shop", "-n", widgets.namespace)

    def chart(number, version):
        parts = {"crds": [], "templates": [widgets.at(version).manifest("own")]}
        parts[place].append(crd(group, versions=[with_status(version)]))
        return write_chart(tmp_path / version, number, **parts)

    old, new = chart("1.0.0", "v1"), chart("2.0.0", "v2")
    sh.helm_crdsafe("install", *release, old)
    widgets.apply("users")
    before = uids(widgets)

    assert "--migrate" in sh.helm_crdsafe("upgrade", *release, new, expect=3).err
    sh.helm_crdsafe("upgrade", *release, new, "--migrate")

    assert [version["name"] for version in sh.crd(widgets.crd)["spec"]["versions"]] == ["v2"]
    assert (uids(widgets.at("v2")), widgets.stored_versions()) == (before, {"v2": 2})
    assert widgets.at("v2").apply("users", {"size": 2})["spec"] == {"size": 2}
    sh.helm("upgrade", *release, new)


def test_migrates_after_helm_where_only_the_new_controller_can_convert(sh, plane, group, widgets):
    release = ("shop", "-n", widgets.namespace)
    sh.helm("install", *release, write_chart(sh.home / "old", crds=[crd(group, versions=[with_status()])]))
    widgets.apply("cart", {"size": 7})
    before = uids(widgets)
    with ConversionWebhook(once_deployed(plane, widgets)) as webhook:
        final = crd(group, versions=[with_status("v2", obj(replicas=INTEGER))], conversion=webhook.conversion)
        new = write_chart(sh.home / "new", "2.0.0", crds=[final], templates=[config_map("new")])
        sh.helm_crdsafe("upgrade", *release, new, "--migrate")

    assert (uids(widgets.at("v2")), widgets.stored_versions()) == (before, {"v2": 1})
    assert widgets.at("v2").get("cart")["spec"] == {"replicas": 7}


@pytest.mark.parametrize("helm", HELM_VERSIONS)
def test_a_templated_crd_is_migrated_after_helm_too(plane, tmp_path, group, widgets, helm):
    sh, release = Shell(plane, tmp_path, helm), ("shop", "-n", widgets.namespace)
    old = write_chart(sh.home / "old", templates=[crd(group, versions=[with_status()])])
    sh.helm("install", *release, old)
    widgets.apply("cart", {"size": 7})
    with ConversionWebhook(once_deployed(plane, widgets)) as webhook:
        final = crd(group, versions=[with_status("v2", obj(replicas=INTEGER))], conversion=webhook.conversion)
        # Trailing newlines make the CA differ between renders, as a generated one does.
        pem = json.dumps(webhook.ca_pem.decode())
        fresh = f'{{{{ print {pem} (repeat (randInt 1 20000) "\\n") | b64enc }}}}'
        template = json.dumps(final, indent=1).replace(webhook.client_config["caBundle"], fresh)
        new = write_chart(sh.home / "new", "2.0.0", templates=[template, config_map("new")])
        sh.helm_crdsafe("upgrade", *release, new, "--migrate")

    assert (widgets.at("v2").get("cart")["spec"], widgets.stored_versions()) == ({"replicas": 7}, {"v2": 1})
    recorded = load_documents(sh.helm("get", "manifest", *release).out, "the release")
    assert same_spec(Crd(next(filter(is_crd, recorded))), Crd(sh.crd(widgets.crd)))
    sh.helm("upgrade", *release, new)


def test_with_the_users_own_post_renderer_a_templated_crd_takes_two_steps(plane, tmp_path, group, widgets):
    sh, release = Shell(plane, tmp_path, HELM_VERSIONS[0]), ("shop", "-n", widgets.namespace)
    sh.helm(
        "install", *release, write_chart(sh.home / "old", templates=[crd(group, versions=[with_status()])])
    )
    widgets.apply("cart", {"size": 7})
    with ConversionWebhook(once_deployed(plane, widgets)) as webhook:
        final = crd(group, versions=[with_status("v2", obj(replicas=INTEGER))], conversion=webhook.conversion)
        new = write_chart(
            sh.home / "new", "2.0.0", templates=[when(".Values.crds", final), config_map("new")]
        )
        upgrade = ("upgrade", *release, new, "--migrate", "--post-renderer=cat", "--timeout=1s")

        assert "in two steps" in sh.helm_crdsafe(*upgrade, "--set=crds=true", expect=1).err
        assert (widgets.get("cart")["spec"], widgets.stored_versions()) == ({"size": 7}, {"v1": 1})
        sh.helm_crdsafe(*upgrade[:-1], "--set=crds=false")
        sh.helm_crdsafe(*upgrade[:-1], "--set=crds=true")

    assert (widgets.at("v2").get("cart")["spec"], widgets.stored_versions()) == ({"replicas": 7}, {"v2": 1})


def test_plain_helm_works_after_its_crd_and_objects_are_restored(sh, group, widgets):
    release = ("shop", "-n", widgets.namespace)

    def chart(number, spec, size):
        return write_chart(
            sh.home / number, number, templates=[crd(group, spec), widgets.manifest("own", size)]
        )

    sh.helm_crdsafe("install", *release, chart("1.0.0", None, {"size": 1}))
    [backup] = sh.helm_crdsafe("backup", "--release", *release, "-o", "json").json()["backups"]
    sh.kubectl("delete", "crd", widgets.crd)

    sh.run(*shlex.split(backup["undo"]), "--yes")

    sh.helm("upgrade", *release, chart("1.1.0", obj(size=INTEGER, more=INTEGER), {"size": 2}))
    assert widgets.get("own")["spec"] == {"size": 2}
