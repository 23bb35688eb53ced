"""The one Linux archive, on hosts with no C library, with musl, and with an old glibc."""

import base64
import json
import os
import shutil
import signal
import sys
from importlib.resources import files
from pathlib import Path

import pytest

from distribution.crdsafe_entry import PROGRAMS
from kubectl_crdsafe import __version__
from tests.e2e.distribution import roots, users
from tests.e2e.distribution.roots import INSTALLED, Root
from tests.support import binaries
from tests.support.builders import INTEGER, STRING, crd, obj, widget
from tests.support.shell import PROJECT
from tests.support.shop import Shop

OTHER_HOSTS = roots.no_libc, roots.musl, roots.old_glibc, roots.part_of_glibc


@pytest.fixture
def root(plane, tmp_path, krew_folder):
    root = Root(plane, tmp_path, krew_folder)
    root.link("kubectl-crdsafe", "kubectl-crdsafe")
    return root


def logging_in(sh, first=":"):
    """The environment for a credential plugin that runs the shell command `first`."""
    version = "client.authentication.k8s.io/v1"
    credential = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": sh.plane.token}}
    login = users.script(sh, "login", f"{first}; echo '{json.dumps(credential)}'")
    user = {"exec": {"apiVersion": version, "command": str(login), "interactiveMode": "Never"}}
    return {"KUBECONFIG": str(sh.write("kubeconfig", sh.plane.kubeconfig_data(user=user)))}


def test_diff_and_apply_need_no_c_library(root, group, namespace):
    users.check_diff_and_apply(root, group, namespace)


@pytest.mark.parametrize("host", OTHER_HOSTS)
def test_a_rewrite_keeps_text_that_is_not_ascii(root, host, group, namespace):
    host(root)
    shop = Shop(root, group, namespace)
    root.apply(shop.crd(obj(name=STRING)))
    shop.create(spec={"name": "größe 日本"})
    wanted = root.write("größe.yaml", shop.crd(obj(label=STRING)))
    rewrite = f'{shop.name}=.spec = {{label: (.spec.name + " ✓")}}'

    # No file of this locale is there.
    root.crdsafe("apply", "-f", wanted, "--rewrite", rewrite, "--yes", env={"LANG": "de_DE.UTF-8"})

    assert shop.get()["spec"] == {"label": "größe 日本 ✓"}
    assert "日本.yaml" in root.crdsafe("diff", "-f", "日本.yaml", expect=1).err


@pytest.mark.parametrize(
    ("host", "helm_version"), [*zip([roots.musl, roots.no_libc], binaries.HELM_VERSIONS, strict=True)]
)
def test_the_helm_plugin_installs_upgrades_and_uninstalls(
    plane, tmp_path, helm_folder, host, helm_version, group, namespace
):
    root = Root(plane, tmp_path, helm_folder, helm_version)
    host(root)
    root.helm("plugin", "install", f"{INSTALLED}/crdsafe")

    users.check_helm_upgrade(root, group, namespace)
    root.helm("crdsafe", "uninstall", "shop", "-n", namespace)

    assert root.helm("list", "-n", namespace, "-o", "json").json() == []
    assert root.crd(f"widgets.{group}")


@pytest.mark.parametrize("host", [roots.no_libc, roots.musl])
def test_helm_and_credential_plugins_get_the_users_variables_and_no_other(root, host, group):
    host(root)
    # glibc could not start with this preloaded, and musl's own programs may need it.
    own = {"LD_LIBRARY_PATH": "/opt/own/lib:", "LD_PRELOAD": "/bin/busybox"}
    users.script(root, "helm", f"env > helm.env; exec '{binaries.helm()}' \"$@\"")
    env = logging_in(root, "env > login.env")
    chart = users.chart(root, group, users.FIRST, "1.0.0")

    for given in {}, own:
        before = set(root.run("env", env=env | given).out.splitlines())
        assert root.crdsafe("diff", chart, "-o", "json", env=env | given).err == ""
        for child in "login", "helm":
            after = set((root.home / f"{child}.env").read_text().splitlines())
            changed = {line.partition("=")[0] for line in before ^ after}
            assert {name for name in changed if not name.startswith(("HELM_", "KUBE", "SHLVL"))} == set()


def test_the_hosts_glibc_is_used_wherever_it_will_do(sh, root, krew_folder, group):
    def glibc_of(sh, *command):
        env = logging_in(sh, "cat /proc/$PPID/maps > maps")
        sh.run(*command, "diff", "-f", sh.write("crd.yaml", crd(group)), env=env)
        mapped = (line.split(maxsplit=5)[-1] for line in (sh.home / "maps").read_text().splitlines())
        return {Path(name) for name in mapped if Path(name).name.startswith(("libc.so", "libc-"))}

    hosts = {Path(name).resolve() for name in roots.host_libraries() if "libc.so" in name}
    odd = sh.home / "a b:c;d"
    shutil.copytree(krew_folder, odd, copy_function=os.link)
    assert glibc_of(sh, krew_folder / "kubectl-crdsafe") == hosts
    assert glibc_of(sh, odd / "kubectl-crdsafe") == hosts
    # A caller that ignores this signal would hide the probe's answer.
    assert glibc_of(sh, "env", "--ignore-signal=CHLD", krew_folder / "kubectl-crdsafe") == hosts

    roots.old_glibc(root)
    root.mount("/proc")
    [used] = glibc_of(root, "kubectl", "crdsafe")
    assert str(used).endswith(f"{INSTALLED}/_internal/glibc/libc.so.6")


def test_each_program_answers_through_a_link(root, sh):
    for name in PROGRAMS:
        root.link(name, "kubectl-crdsafe")
    for name in "kubectl-crdsafe", "helm-crdsafe":
        assert root.run(name, "--version").out == f"crdsafe {__version__}\n"
    assert root.run("kubectl_complete-crdsafe", "expl").out.startswith("explain\t")
    assert root.run("crdsafe-helm", "version").out == sh.helm("version").out

    root.link("helm", "crdsafe-helm")
    root.path("bin/helm").symlink_to(binaries.helm())
    assert root.helm("version").out == sh.helm("version").out
    assert root.helm("upgrade", "--help").out.startswith("Usage: helm crdsafe upgrade")


@pytest.mark.parametrize("name", ["INT", "TERM", "KILL"])
def test_a_signal_ends_it_as_it_ends_a_source_install(root, own_programs, name, group):
    def outcome(sh):
        env = logging_in(sh, f"kill -{name} $PPID")
        done = sh.run("kubectl-crdsafe", "diff", "-f", sh.write("crd.yaml", crd(group)), env=env, expect=None)
        return done.code, done.err

    assert outcome(root) == outcome(own_programs)
    assert name != "KILL" or outcome(root)[0] == -signal.SIGKILL


@pytest.mark.parametrize("nsswitch", ["", "hosts: files dns\n"], ids=["no nsswitch.conf", "Alpine's"])
def test_names_are_found_in_the_hosts_file_and_by_dns(root, nsswitch):
    root.path("etc/hosts").write_text("127.0.0.2 listed.test\n")
    root.path("etc/resolv.conf").write_text("nameserver 127.0.0.1\n")
    if nsswitch:
        root.path("etc/nsswitch.conf").write_text(nsswitch)
    network = root.busybox, "unshare", "-rn", sys.executable, PROJECT / "tests/support/name_server.py"
    root.prefix = [*network, root.busybox, "served.test"]

    def error(host):
        return root.crdsafe("status", "--server", f"https://{host}:1", expect=1).err.lower()

    # Nothing listens in that network, so a refusal shows that the name was found.
    assert "refused" in error("listed.test")
    assert "refused" in error("served.test")
    assert "name or service not known" in error("unknown.test")


def test_it_trusts_the_cas_where_alpine_keeps_them(root, plane, group):
    config = plane.kubeconfig_data()
    del config["clusters"][0]["cluster"]["certificate-authority"]
    diff = "diff", "-f", root.write("crd.yaml", crd(group)), "--kubeconfig", root.write("kubeconfig", config)
    assert "certificate verify failed" in root.crdsafe(*diff, expect=1).err

    shutil.copy(plane.ca_file, root.path("etc/ssl/certs/ca-certificates.crt"))
    root.crdsafe(*diff)


def test_a_user_with_no_name_and_no_home_can_work(root, group):
    del root.env["HOME"]
    env, manifest = logging_in(root), root.write("crd.yaml", crd(group, obj(size=INTEGER)))
    root.crdsafe("diff", "-f", manifest, env=env)

    del root.env["KUBECONFIG"]
    apply = "apply", "-f", manifest, "--yes", "--backup-dir", "backups"
    assert "kubeconfig" in root.crdsafe(*apply, expect=1).err
    assert "no such home folder" in root.crdsafe(*apply, "--rewrite", "a.b=@~/jq", env=env, expect=1).err
    root.crdsafe(*apply, "--kubeconfig", env["KUBECONFIG"])
    assert root.crd(f"widgets.{group}")


@pytest.mark.parametrize("need", ["inline credentials", "Helm", "the watch"])
def test_with_nowhere_for_temporary_files_it_asks_for_tmpdir(root, plane, need, group, namespace):
    root.apply(crd(group, users.FIRST))
    root.apply(widget(group, "cart", {"size": 1}, namespace=namespace))
    # A stricter schema, so that writes are watched while it is applied.
    wanted = obj(size={**INTEGER, "maximum": 9}, colour=STRING)
    config, source = plane.kubeconfig_data(), ["-f", root.write("crd.yaml", crd(group, wanted))]
    if need == "inline credentials":
        authority = base64.b64encode(plane.ca_file.read_bytes()).decode()
        config["clusters"][0]["cluster"] = {"server": plane.url, "certificate-authority-data": authority}
    elif need == "Helm":
        source = [users.chart(root, group, wanted, "2.0.0")]
    root.mount_read_only(root.path("tmp"), "tmp")
    # The working folder is Python's last resort.
    start = "sh", "-c", 'cd /tmp; exec "$@"', "-", "kubectl-crdsafe"
    apply = *start, "apply", *source, "--yes", "--kubeconfig", root.write("kubeconfig", config)

    assert "Set TMPDIR" in root.run(*apply, expect=1).err
    assert users.fields(root, group) == {"size"}

    root.run(*apply, env={"TMPDIR": str(root.home)})
    assert users.fields(root, group) == {"size", "colour"}


def test_a_rule_with_a_time_zone_asks_for_the_database_and_then_is_checked(root, group, namespace):
    root.apply(crd(group, users.FIRST))
    for name, hour in ("cart", 1), ("search", 0):
        root.apply(widget(group, name, {"size": hour}, namespace=namespace))
    rule = "timestamp('2024-01-01T00:00:00Z').getHours('Europe/Berlin') == self.size"
    ruled = {**users.FIRST, "x-kubernetes-validations": [{"rule": rule}]}
    diff = "diff", "-f", root.write("crd.yaml", crd(group, ruled))

    assert "install tzdata, or set TZDIR" in root.crdsafe(*diff, expect=3).out

    root.mount(files("tzdata") / "zoneinfo", "zones")
    report = root.crdsafe(*diff, "-o", "json", env={"TZDIR": "/zones"}, expect=3)
    [finding] = report.findings("block").values()
    assert [hurt["name"] for hurt in finding["objects"]] == ["search"]
    assert report.json()["unchecked"] == []


def test_a_copy_of_the_program_says_that_it_must_be_a_link(sh, krew_folder):
    copy = shutil.copy(krew_folder / "kubectl-crdsafe", sh.home)
    assert "link to its programs: do not copy them" in sh.run(copy, "--version", expect=1).err
