import hashlib
import json
import tarfile

import pytest
import yaml

from distribution.layout import Platform
from kubectl_crdsafe import __version__
from tests.e2e.distribution import users
from tests.support import binaries
from tests.support.builders import crd, widget
from tests.support.old_ca import OldCaProxy


@pytest.fixture
def sh(plane, tmp_path, krew_folder):
    """As krew leaves it: one link on PATH."""
    sh = users.without_python(plane, tmp_path)
    (sh.tools / "kubectl-crdsafe").symlink_to(krew_folder / "kubectl-crdsafe")
    return sh


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_the_manifest_and_the_archive_are_what_krew_accepts(dist):
    here = Platform.here()
    manifest = yaml.safe_load((dist / "crdsafe.yaml").read_text())
    assert manifest["apiVersion"] == "krew.googlecontainertools.github.com/v1alpha2"
    assert (manifest["kind"], manifest["metadata"]["name"]) == ("Plugin", "crdsafe")
    assert manifest["spec"]["version"] == f"v{__version__}"
    assert manifest["spec"]["platforms"] == [
        {
            "selector": {"matchLabels": {"os": here.os, "arch": here.arch}},
            "bin": "kubectl-crdsafe",
            "uri": users.DOWNLOAD_URL + here.krew_archive,
            "sha256": sha256(dist / here.krew_archive),
        }
    ]
    with tarfile.open(dist / here.krew_archive) as archive:
        assert {entry.type for entry in archive} == {tarfile.REGTYPE, tarfile.DIRTYPE}
        assert [name for name in archive.getnames() if ".." in name or name.startswith("/")] == []
        assert archive.getmember("kubectl-crdsafe").mode == 0o755
        assert b"Apache License" in archive.extractfile("LICENSE").read()


def test_krew_installs_the_archive_and_removes_it(plane, tmp_path, dist, group):
    sh, root = users.without_python(plane, tmp_path), tmp_path / "krew"
    (sh.tools / "kubectl-krew").symlink_to(binaries.from_conda_forge("kubectl-krew", "0.5", "kubectl-krew"))
    # krew wants an index even where it uses none. An empty one keeps it off the network.
    (root / "index/default/.git").mkdir(parents=True)
    sh.env |= {"KREW_ROOT": str(root), "KREW_NO_UPGRADE_CHECK": "1", "PATH": f"{root}/bin:{sh.env['PATH']}"}
    sh.crdsafe("version", expect=1)

    archive = dist / Platform.here().krew_archive
    sh.kubectl("krew", "install", "--manifest", dist / "crdsafe.yaml", "--archive", archive)
    policy = sh.write("policy.yaml", "failOn: warn")
    sh.crdsafe("apply", "-f", sh.write("crd.yaml", crd(group)), "--policy", policy, "--yes")
    assert sh.crd(f"widgets.{group}")

    sh.kubectl("krew", "uninstall", "crdsafe")
    sh.crdsafe("version", expect=1)


def test_every_archive_and_package_has_its_checksum(dist):
    here, stem = Platform.here(), f"crdsafe-{__version__}"
    names = [here.krew_archive, here.helm_archive, f"{stem}.tar.gz", f"{stem}-py3-none-any.whl"]
    expected = {f"{sha256(dist / name)}  {name}" for name in names}
    assert set((dist / "checksums.txt").read_text().splitlines()) == expected


def test_the_bundle_holds_licences_and_no_generated_client(krew_folder):
    libraries = krew_folder / "_internal"
    assert (libraries / "licenses/cel-expr-python/LICENSE").exists()
    assert (libraries / "kubernetes/client/rest.pyc").exists()
    for unused in "kubernetes/client/models/v1*", "kubernetes/client/api/core*", "kubernetes/aio", "aiohttp":
        assert list(libraries.glob(unused)) == []


def test_the_bundle_has_every_rule_and_command(sh, own_programs):
    for arguments in ["explain"], ["--help"]:
        assert sh.crdsafe(*arguments).out == own_programs.crdsafe(*arguments).out


def test_it_runs_diff_apply_and_unstick_without_python(sh, group, namespace):
    users.check_diff_and_apply(sh, group, namespace)

    sh.apply(widget(group, "stuck", namespace=namespace, finalizers=[f"{group}/cleanup"]))
    path = f"/apis/{group}/v1/namespaces/{namespace}/widgets/stuck"
    sh.plane.api("DELETE", path)
    sh.crdsafe("unstick", f"widgets.{group}/stuck", "-n", namespace, "--min-age", "0s", "--yes")
    assert sh.plane.request("GET", path).status == 404


@pytest.mark.parametrize("own_path", [{}, {"LD_LIBRARY_PATH": "/opt/own/lib"}], ids=["unset", "set"])
def test_helm_and_credential_plugins_get_the_users_environment(sh, group, own_path):
    credential = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "kind": "ExecCredential",
        "status": {"token": sh.plane.token},
    }
    login = users.script(sh, "login", f"printenv >> login.env; echo '{json.dumps(credential)}'")
    users.script(sh, "helm", f"printenv >> helm.env; exec '{binaries.helm()}' \"$@\"")
    user = {
        "exec": {"apiVersion": credential["apiVersion"], "command": str(login), "interactiveMode": "Never"}
    }
    kubeconfig = sh.write("kubeconfig", sh.plane.kubeconfig_data(user=user))

    chart = users.chart(sh, group, users.FIRST, "1.0.0")
    report = sh.crdsafe("diff", chart, "-o", "json", env={"KUBECONFIG": str(kubeconfig), **own_path})

    assert [entry["action"] for entry in report.json()["crds"]] == ["create"]
    for child in "login", "helm":
        seen = (sh.home / f"{child}.env").read_text().splitlines()
        loader_settings = {line for line in seen if line.startswith(("LD_", "_PYI", "_CRDSAFE"))}
        assert loader_settings == {f"{name}={value}" for name, value in own_path.items()}


def test_it_verifies_a_ca_that_has_no_key_identifiers(sh, group):
    manifest = sh.write("crd.yaml", crd(group))
    with OldCaProxy(sh.plane) as proxy:
        env = proxy.env(sh.home)
        sh.kubectl("get", "--raw", "/version", env=env)
        sh.crdsafe("diff", "-f", manifest, env=env)
        refused = sh.crdsafe("diff", "-f", manifest, "--server", proxy.url, expect=1)
    assert "certificate verify failed" in refused.err


def test_a_link_under_another_programs_name_is_that_program(sh):
    for name in "kubectl_complete-crdsafe", "crdsafe-helm":
        (sh.tools / name).symlink_to(sh.tools / "kubectl-crdsafe")
    assert sh.kubectl("__complete", "crdsafe", "expl").out.startswith("explain\t")
    assert sh.run("crdsafe-helm", "version").out == sh.helm("version").out
