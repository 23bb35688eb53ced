"""The plan is made from the chart, values and cluster that Helm really uses."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.charts import hook, own, when
from tests.support.plane import CRDS
from tests.support.shop import SMALL, WIDE, on_both_helms


def switchable(shop):
    return shop.chart(
        templates=[when(".Values.wide", shop.crd(WIDE)), when("not .Values.wide", shop.crd(SMALL))]
    )


def test_piped_and_reused_values_reach_both_the_plan_and_helm(helm_shop):
    shop = helm_shop
    chart = switchable(shop)

    shop.guarded("upgrade", chart, "-if", "-", stdin="wide: true")
    shop.create(spec={"colour": "red"})
    assert shop.sh.helm("get", "values", "shop", "-n", shop.namespace, "-o", "json").json() == {"wide": True}

    shop.guarded("upgrade", chart)
    shop.guarded("upgrade", chart, "--reuse-values", "--set", "other=1")
    shop.guarded("upgrade", chart, "--set", "other=1", expect=3)
    substituted = f"helm crdsafe upgrade shop {chart} -n{shop.namespace} --values <(echo 'wide: true')"
    shop.sh.run("bash", "-c", substituted)
    assert (shop.fields, shop.revision()) == ({"size", "colour"}, 4)


@on_both_helms
def test_the_users_post_renderer_shapes_the_plan_even_when_a_kind_is_unknown(helm_shop):
    shop = helm_shop
    folder = shop.sh.home / "recolour"
    folder.mkdir()
    script = folder / "run"
    script.write_text('#!/bin/sh\nexec sed "s/colour/$1/"\n')
    script.chmod(0o755)
    renderer = script
    if shop.sh.helm_version.startswith("4"):
        runtime = {"runtime": "subprocess", "runtimeConfig": {"platformCommand": [{"command": str(script)}]}}
        plugin = {
            "apiVersion": "v1",
            "type": "postrenderer/v1",
            "name": "recolour",
            "version": "1.0.0",
            **runtime,
        }
        (folder / "plugin.yaml").write_text(json.dumps(plugin))
        shop.sh.helm("plugin", "install", folder)
        renderer = "recolour"
    chart = shop.chart(templates=[shop.crd(WIDE), own(shop.widget(spec={"colour": "red"}))])
    flags = ["--post-renderer", renderer, "--post-renderer-args", "tint"]

    shop.guarded("install", chart, *flags)

    assert shop.fields == {"size", "tint"}
    assert shop.get()["spec"] == {"tint": "red"}
    assert (
        shop.guarded("diff", chart, *flags, "-o", "json", "--detailed-exitcode").json()["verdict"]
        == "unchanged"
    )


@on_both_helms
def test_a_dry_run_writes_nothing_and_skip_crds_leaves_crds_alone(helm_shop):
    shop = helm_shop
    chart = shop.chart(crds=[shop.crd()])

    dry = shop.guarded("install", chart, "--dry-run=server")
    assert "MANIFEST:" in dry.out
    assert f"+ {shop.name}" in dry.err
    shop.helm("status", expect=1)
    quiet = shop.guarded("install", chart, "--skip-crds")

    assert shop.live is None
    assert quiet.err == ""
    assert "still in use" in shop.guarded("install", chart, expect=1).err
    assert "unknown flag: --mistyped" in shop.guarded("upgrade", chart, "--mistyped", expect=1).err
    assert shop.live is None


def test_what_helm_would_not_apply_does_not_stop_it(shop):
    obsolete = {**shop.crd(kind="Gadget"), "apiVersion": "apiextensions.k8s.io/v1beta1"}
    negative_test = hook(shop.widget(spec={"size": "wrong"}), "test")

    shop.guarded("install", shop.chart(crds=[obsolete], templates=[shop.crd(), negative_test]), "--skip-crds")

    assert shop.revision() == 1


def test_a_deployer_who_may_not_read_crds_is_told_how_to_go_on(shop):
    chart = shop.chart(crds=[shop.crd()])
    shop.helm("install", chart)
    shop.sh.kubectl(
        "create", "rolebinding", "dev", "--clusterrole=cluster-admin", "--user=dev", "-n", shop.namespace
    )

    assert "--exclude '*'" in shop.guarded("upgrade", chart, "--kube-as-user=dev", expect=1).err
    shop.guarded("upgrade", chart, "--kube-as-user=dev", "--exclude", "*")

    assert shop.revision() == 2


def test_a_generated_name_is_the_one_that_owns_the_crd(helm_shop):
    shop = helm_shop
    chart = shop.chart(templates=[shop.crd()])

    done = shop.sh.helm_crdsafe(
        "install",
        chart,
        "--name-template",
        "x{{randNumeric 8}}",
        "-ojson",
        f"-n={shop.namespace}",
        "--no-hooks",
    )

    assert shop.annotations["meta.helm.sh/release-name"] == done.json()["name"]


def test_the_named_context_and_namespace_are_reached_and_no_other(helm_shop, old_plane):
    shop = helm_shop
    config = shop.sh.plane.kubeconfig_data(name="default-one")
    for key, entries in old_plane.kubeconfig_data(name="named").items():
        if isinstance(entries, list):
            config[key] += entries
    env = {"KUBECONFIG": str(shop.sh.write("kubeconfig", config))}
    chart = shop.chart(templates=[shop.crd()])

    shop.guarded("install", chart, "--kube-context", "named", "--create-namespace", env=env)

    there = old_plane.api("GET", f"{CRDS}/{shop.name}")
    assert there["metadata"]["annotations"]["meta.helm.sh/release-namespace"] == shop.namespace
    assert shop.live is None
    shop.helm("status", expect=1)
    denied = shop.guarded(
        "upgrade", chart, "--kube-context=named", "--kube-as-user", "nobody", env=env, expect=1
    )
    assert "nobody" in denied.err
    shop.guarded("uninstall", "--kube-context", "named", env=env)


@pytest.fixture
def repository(tmp_path):
    requests = []

    class Recording(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    (tmp_path / "served").mkdir()
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Recording, directory=tmp_path / "served"))
    threading.Thread(target=server.serve_forever).start()
    yield tmp_path / "served", f"http://127.0.0.1:{server.server_port}", requests
    server.shutdown()
    server.server_close()


def test_a_chart_from_an_http_repository_is_pulled_once(helm_shop, repository):
    shop, (folder, url, requests) = helm_shop, repository
    for schema in SMALL, WIDE:
        shop.sh.helm("package", shop.chart(crds=[shop.crd(schema)]), "--destination", folder)
    shop.sh.helm("repo", "index", folder)

    shop.guarded("install", "shop", "--repo", url, "--version", "1.0.0")
    assert shop.fields == {"size"}
    shop.sh.helm("repo", "add", "ours", url)
    shop.guarded("upgrade", "ours/shop")

    assert shop.fields == {"size", "colour"}
    assert [path for path in requests if path.endswith(".tgz")] == ["/shop-1.0.0.tgz", "/shop-2.0.0.tgz"]
    offline = ["diff", "ours/shop", "--from", "ours/shop", "--from-version", "1.0.0", "-o", "json"]
    assert list(shop.sh.crdsafe(*offline, env={"KUBECONFIG": "/dev/null"}).findings()) == ["field-added"]


@on_both_helms
def test_a_chart_from_an_oci_registry(helm_shop, registry):
    shop = helm_shop
    shop.sh.helm("package", shop.chart(crds=[shop.crd()]))
    shop.sh.helm("push", "shop-1.0.0.tgz", registry, "--plain-http")
    flags = ["--version", "1.0.0", "--plain-http", "-o", "json"]

    assert shop.sh.crdsafe("diff", f"{registry}/shop", *flags).json()["verdict"] == "safe"
    assert shop.guarded("install", f"{registry}/shop", *flags).json()["version"] == 1

    assert shop.live


def test_the_private_kubeconfig_never_becomes_a_file_of_the_chart(helm_shop):
    """Helm stores every file of a chart's folder, and with no /tmp, temporary files go to the working one."""
    shop = helm_shop
    chart = shop.chart(templates=[shop.crd(WIDE)])
    link = shop.sh.home / "link"
    link.symlink_to(chart)

    done = shop.guarded("install", link, env={"TMPDIR": str(chart)}, expect=1)

    assert "Set TMPDIR to a folder outside the chart" in done.err
    assert shop.sh.helm("list", "-q", "-n", shop.namespace).out.split() == []
    assert list(chart.glob("crdsafe-*")) == []
    shop.guarded("install", link, env={"TMPDIR": str(shop.sh.home)})
