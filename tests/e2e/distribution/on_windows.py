"""The Windows archive for krew, built and run under Wine against a real control plane.

`make windows` names this file; pytest does not find it by itself. Wine runs kubectl-crdsafe.exe as kubectl
would. There is no Helm, kubectl or git within it, so nothing here needs them.
"""

import json
import re
import shutil
import tarfile

import pytest
import yaml

from distribution.layout import BUILD, Platform
from tests.support.builders import INTEGER, STRING, crd, obj, version
from tests.support.plane import wait_for
from tests.support.shop import SMALL, WIDE, WIDER
from tests.support.wine import Wine, windows_path, windows_python

# No code page holds all of it.
TEXT = "gr\u00fcn \u6771\u4eac \u2192 \U0001f600"
PORT = INTEGER | {"description": "The highest port that the widget listens on."}
KEEP = "helm.sh/resource-policy"


@pytest.fixture(scope="session")
def wine():
    with Wine() as running:
        yield running


@pytest.fixture(scope="session")
def installed(wine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("krew") / "J\u00fcrgen M"
    with tarfile.open(
        wine.build_release(BUILD / "windows") / Platform("windows", "amd64").krew_archive
    ) as tar:
        tar.extractall(folder, filter="data")
    return folder


class User:
    """At a Windows prompt, in the shop's home folder."""

    def __init__(self, wine, program, shop):
        self._command, self.shop, self.home = (wine.loader, program), shop, shop.sh.home
        config = shop.sh.plane.kubeconfig_data()
        config["clusters"][0]["cluster"]["certificate-authority"] = "certs\\ca.crt"
        self.config = config
        self.write("certs/ca.crt", shop.sh.plane.ca_file.read_text())
        self.backups = self.home / "state" / "crdsafe" / "backups"
        self.env = wine.env | {
            "KUBECONFIG": windows_path(self.write("config", config)),
            "XDG_STATE_HOME": windows_path(self.home / "state"),
        }

    def __call__(self, *arguments, env=None, **options):
        return self.shop.sh.run(*self._command, *arguments, env=self.env | (env or {}), **options)

    def write(self, name, content):
        """As a Windows editor does."""
        text = content if isinstance(content, str) else yaml.safe_dump(content, allow_unicode=True)
        (path := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8", newline="\r\n")
        return path

    def with_crd(self, verb, manifest, *flags, **options):
        self.write("new crds/widgets.yaml", manifest)
        return self(verb, "-f", ".\\new crds\\widgets.yaml", *flags, **options)

    def bytes_from(self, *arguments):
        """What a pipe gets, with no line ending translated."""
        self.shop.sh.run("sh", "-c", '"$@" | cat > piped', "-", *self._command, *arguments, env=self.env)
        return (self.home / "piped").read_bytes()


@pytest.fixture
def user(wine, installed, shop):
    return User(wine, installed / "kubectl-crdsafe.exe", shop)


@pytest.fixture
def cart(shop):
    shop.sh.apply(shop.crd(WIDE))
    return shop.create(spec={"size": 1, "colour": TEXT})


def test_the_archive_holds_nothing_of_wine(installed):
    libraries = [path for path in installed.rglob("*") if path.suffix.lower() == ".dll"]
    assert any(path.name.startswith("python3") for path in libraries)
    assert [
        p.name for p in libraries if b"Wine builtin" in p.read_bytes()[:200] or p.name.startswith("bcrypt")
    ] == []


def test_each_library_has_the_dlls_that_its_wheel_brings(installed):
    """Whichever is loaded first, it cannot count on the copy of another."""
    packages = windows_python() / "Lib/site-packages"
    brought = [path.relative_to(packages) for path in packages.glob("*.libs/*.dll")]
    assert brought
    assert [path for path in brought if not (installed / "_internal" / path).exists()] == []


def test_explain(user):
    assert "--allow field-removed" in user("explain", "field-removed").out


def test_diff_in_each_format(user, shop, cart):
    assert user.with_crd("diff", shop.crd(WIDE), "-o", "json").json()["findings"] == []
    assert user.with_crd("diff", shop.crd(WIDER), "-o", "json").json()["verdict"] == "safe"
    report = user.with_crd("diff", shop.crd(SMALL), "-o", "json", expect=3)
    assert [found["name"] for found in report.findings("block")["field-removed"]["objects"]] == ["cart"]
    assert "would lose" in user.with_crd("diff", shop.crd(SMALL), expect=3).out
    assert " \u00b7 " in user.with_crd("diff", shop.crd(SMALL), "-o", "markdown", expect=3).out
    assert shop.get() == cart
    assert shop.fields == {"size", "colour"}


def test_cel_and_patterns_judge_objects(user, shop, cart):
    rule = {"x-kubernetes-validations": [{"rule": "self > 1"}]}
    stricter = shop.crd(obj(size=INTEGER | rule, colour=STRING | {"pattern": "^[a-z]+$"}))
    blocks = user.with_crd("diff", stricter, "-o", "json", expect=3).findings("block").values()
    assert {(found["path"], found["objects"][0]["effect"]) for found in blocks} == {
        (".spec.size", "invalid"),
        (".spec.colour", "invalid"),
    }


def test_apply_blocks_a_loss_and_makes_a_safe_change(user, shop, cart):
    user.with_crd("apply", shop.crd(SMALL), "--yes", expect=3)
    assert shop.fields == {"size", "colour"}
    user("apply", "-f", "-", "--yes", stdin=yaml.safe_dump(shop.crd(WIDER)).replace("\n", "\r\n"))
    assert shop.fields == {"size", "colour", "weight"}
    assert shop.get()["spec"] == cart["spec"]


def test_a_rewrite_and_its_undo(user, shop, cart):
    user.write("jq/fix.jq", '.spec.tint = .spec.colour + "\u00e9"\n| del(.spec.colour)\n')
    flags = "--rewrite", f"{shop.name}=@jq\\fix.jq", "--rewrite", f'{shop.name}=.spec.tint += " \u6771"'
    user.with_crd("apply", shop.crd(obj(size=INTEGER, tint=STRING)), *flags, "--yes")
    assert shop.get()["spec"] == {"size": 1, "tint": f"{TEXT}\u00e9 \u6771"}
    user("restore", "latest", "--yes")
    assert (shop.fields, shop.get()["spec"]) == ({"size", "colour"}, cart["spec"])


def test_a_rewrite_that_never_ends_is_stopped(user, shop, cart):
    flags = "--rewrite", f"{shop.name}=until(false; .)", "--yes"
    assert "endless loop" in user.with_crd("apply", shop.crd(SMALL), *flags, expect=1).err
    assert shop.get() == cart


def test_an_offer_is_spelled_for_powershell_but_not_in_git_bash(user, shop):
    shop.sh.apply(shop.crd(obj(**{"max-port": PORT})))
    shop.create(spec={"max-port": 80})
    new = shop.crd(obj(maxPort=PORT))
    offer = user.with_crd("apply", new, expect=3).out.splitlines()[-1]
    assert offer.startswith("  kubectl crdsafe apply -f '.\\new crds\\widgets.yaml' --rewrite $(if (")
    offer = user.with_crd("apply", new, env={"MSYSTEM": "MINGW64"}, expect=3).out.splitlines()[-1]
    assert f"--rewrite '{shop.name}=" in offer


def test_backups_are_listed_pruned_and_restored(user, shop, cart):
    for _ in range(2):
        user("backup", shop.name)
    older, newer = sorted(path.name for path in user.backups.iterdir() if not path.name.startswith("."))
    listed = user("backup", "--list").out
    assert (older in listed, newer in listed) == (True, True)
    assert not [path for path in user.backups.rglob("*") if re.search(r'[<>:"|?*\\]|[. ]$', path.name)]
    user("backup", "--prune", "--keep", "1", "--yes")
    assert [path.name for path in user.backups.iterdir() if path.is_dir()] == [newer]

    shop.sh.kubectl("delete", "crd", shop.name)
    user("restore", newer, "--yes")
    assert shop.get()["spec"] == cart["spec"]


def test_a_backup_from_windows_is_restored_on_linux(user, shop, cart):
    user("backup", shop.name, "--backup-dir", f"saved\\{TEXT[:7]}")
    shop.sh.kubectl("delete", "crd", shop.name)
    shop.sh.crdsafe("restore", "latest", "--backup-dir", f"saved/{TEXT[:7]}", "--yes")
    assert shop.get()["spec"] == cart["spec"]


def test_status_names_what_migrate_then_does(user, shop, cart):
    shop.sh.apply(shop.crd(versions=[version("v1", WIDE, storage=False), version("v2", WIDE)]))
    assert f"kubectl crdsafe migrate {shop.name}" in user("status", shop.name, expect=None).out
    user("migrate", shop.name, "--yes")
    assert shop.live["status"]["storedVersions"] == ["v2"]
    assert shop.get(version="v2")["spec"] == cart["spec"]


def test_move(user, shop, cart):
    shop.sh.apply(crd(shop.group, WIDE, kind="Gadget"))
    user("move", shop.name, f"gadgets.{shop.group}", "--yes")
    assert shop.sh.plane.api("GET", shop.path("cart").replace("widgets", "gadgets"))["spec"] == cart["spec"]


def test_unstick(user, shop):
    shop.sh.apply(shop.crd())
    shop.create(finalizers=["gone.example.com/cleanup"])
    shop.sh.kubectl("delete", "crd", shop.name, "--wait=false")
    wait_for(lambda: "deletionTimestamp" in shop.get()["metadata"], "the deletion to reach the widget")
    user("unstick", f"crd/{shop.name}", "--finalizer", "gone.example.com/cleanup", "--yes")
    shop.wait_deleted()


def test_protect(user, shop, cart):
    user("protect", shop.name, "--yes")
    assert shop.annotations[KEEP] == "keep"


def test_manifests_are_piped_and_written_as_utf_8(user, shop):
    source = shop.crd(obj(size=INTEGER | {"description": TEXT}))
    user.write("in/widgets.yaml", source)
    exported = user.bytes_from("export", "-f", "in\\widgets.yaml")
    assert yaml.safe_load(exported.decode())["spec"] == source["spec"]
    assert b"\r" not in exported
    marked = yaml.safe_load(user.bytes_from("protect", "-f", "in\\widgets.yaml").decode())
    assert (marked["spec"], marked["metadata"]["annotations"][KEEP]) == (source["spec"], "keep")
    for _ in range(2):
        user("export", "-f", "in", "--output-dir", "out\\crds")
    assert [yaml.safe_load(path.read_bytes())["spec"] for path in (user.home / "out/crds").iterdir()] == [
        source["spec"]
    ]


@pytest.fixture
def old_manifest(user, shop):
    shop.sh.apply(shop.crd(versions=[version("v1", WIDE, storage=False), version("v2", WIDE)]))
    text = yaml.safe_dump(shop.widget(spec={"colour": TEXT}), allow_unicode=True)
    return user.write("git ops/apps/cart.yaml", f"# {TEXT}\n{text}")


def test_convert_keeps_line_endings_and_its_patch_applies(user, shop, old_manifest):
    before = old_manifest.read_bytes()
    expected = before.replace(b"/v1\r\n", b"/v2\r\n")
    assert expected != before
    (user.home / "patch").write_bytes(user.bytes_from("convert", ".\\git ops\\apps"))
    shop.sh.run("git", "apply", "patch")
    assert old_manifest.read_bytes() == expected

    old_manifest.write_bytes(before)
    user("convert", ".\\git ops\\apps", "--write")
    assert old_manifest.read_bytes() == expected
    assert list(old_manifest.parent.iterdir()) == [old_manifest]


def test_files_on_another_drive(user, wine, shop, cart):
    folder = wine.prefix / "drive_c" / shop.namespace
    for side, schema in ("base", WIDE), ("head", SMALL):
        user.write(folder / side / "widgets.yaml", shop.crd(schema))
    try:
        sides = "--rendered", f"C:\\{folder.name}\\head", "--base", f"C:\\{folder.name}\\base"
        report = user("diff", *sides, "--deployer", "flux", "-o", "json", expect=3)
    finally:
        shutil.rmtree(folder)
    assert "field-removed" in report.findings("block")


def test_kubeconfigs_are_joined_by_semicolons_and_may_name_a_script(user, shop, cart):
    answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    user.write("tools/answer.json", json.dumps(answer | {"status": {"token": shop.sh.plane.token}}))
    user.write("tools/login.cmd", '@type "%~dp0answer.json"\n')
    login = {"apiVersion": answer["apiVersion"], "command": "tools\\login.cmd", "interactiveMode": "Never"}
    first = user.write("first", {"users": [{"name": "test", "user": {"exec": login}}]})
    second = user.write("second", user.config | {"users": []})
    user("protect", shop.name, "--yes", env={"KUBECONFIG": f"{windows_path(first)};{windows_path(second)}"})
    assert shop.annotations[KEEP] == "keep"
