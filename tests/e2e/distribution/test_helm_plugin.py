import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from distribution.index import sign_helm_archives
from distribution.layout import Platform
from kubectl_crdsafe import __version__
from tests.e2e.distribution import users
from tests.support import binaries

HELM_4 = binaries.HELM_VERSIONS[-1]
ARCHIVE = Platform.here().helm_archive
both_helms = pytest.mark.parametrize("helm_version", binaries.HELM_VERSIONS)


class Downloads(SimpleHTTPRequestHandler):
    def guess_type(self, _):
        # Helm 3 takes any other type for a git repository.
        return "application/gzip"


@pytest.fixture
def downloads(dist):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Downloads, directory=dist)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def install(sh, source, **options):
    unsigned = ["--verify=false"] if sh.helm_version == HELM_4 else []
    return sh.helm("plugin", "install", source, *unsigned, **options)


def plugins(sh):
    return Path(sh.helm("env", "HELM_PLUGINS").out.strip())


def check_clean_uninstall(sh):
    sh.helm("plugin", "uninstall", "crdsafe")
    assert list(plugins(sh).iterdir()) == []
    assert 'unknown command "crdsafe"' in sh.helm("crdsafe", expect=1).err


@both_helms
def test_it_installs_from_the_archive_without_python(
    plane, tmp_path, downloads, helm_version, group, namespace
):
    sh = users.without_python(plane, tmp_path, helm_version)
    install(sh, f"{downloads}/{ARCHIVE}")
    users.check_helm_upgrade(sh, group, namespace)
    assert "upgrade" in sh.helm("__complete", "crdsafe", "").out.split()
    check_clean_uninstall(sh)


@both_helms
def test_it_installs_from_the_unpacked_archive(plane, tmp_path, helm_folder, helm_version):
    sh = users.without_python(plane, tmp_path, helm_version)
    sh.helm("plugin", "install", helm_folder / "crdsafe")
    assert sh.helm("crdsafe", "--version").out == f"crdsafe {__version__}\n"
    check_clean_uninstall(sh)


def test_helm_4_verifies_the_signed_archive_and_refuses_a_changed_one(
    plane, tmp_path, tmp_path_factory, dist, monkeypatch
):
    gpg = binaries.common("gpg", "gnupg", "2")
    sh = users.without_python(plane, tmp_path)
    (sh.tools / "gpg").symlink_to(gpg)
    archive, keyring = Path(shutil.copy(dist / ARCHIVE, tmp_path)), tmp_path / "public.gpg"
    # A short path, because gpg's sockets go there.
    sh.env["GNUPGHOME"] = str(tmp_path_factory.mktemp("gpg"))
    for name in "GNUPGHOME", "PATH":
        monkeypatch.setenv(name, sh.env[name])
    try:
        sh.run("gpg", "--batch", "--passphrase=", "--quick-generate-key", "throwaway", "rsa2048", "sign")
        sh.run("gpg", "--output", keyring, "--export")
        sign_helm_archives(tmp_path, "throwaway")
    finally:
        sh.run(gpg.with_name("gpgconf"), "--kill", "gpg-agent")

    assert "Signed by: throwaway" in sh.helm("plugin", "install", archive, "--keyring", keyring).out
    assert sh.helm("crdsafe", "--version").out == f"crdsafe {__version__}\n"
    sh.helm("plugin", "verify", plugins(sh) / f"crdsafe-{__version__}.tgz", "--keyring", keyring)
    check_clean_uninstall(sh)

    archive.write_bytes(archive.read_bytes() + b"\0")
    assert "sum does not match" in sh.helm("plugin", "install", archive, "--keyring", keyring, expect=1).err


@both_helms
def test_it_installs_from_a_fresh_clone(plane, tmp_path, once, repository, helm_version, group, namespace):
    sh = users.with_python(plane, tmp_path, helm_version)

    def install_first(folder):
        users.git(sh.home, "clone", repository, folder)
        install(sh, folder)

    # Setting up takes long, so the Helm that comes second installs the same clone again.
    folder = once("a user's clone", install_first)
    if "crdsafe" not in sh.helm("plugin", "list").out:
        sh.run("sh", "-c", 'cd "$0" && helm plugin install .', folder)

    users.check_helm_upgrade(sh, group, namespace)
    assert sh.run("git", "-C", folder, "status", "--porcelain").out == ""
    assert not (folder / ".venv").exists()
    check_clean_uninstall(sh)


@both_helms
def test_it_installs_from_git_and_updates(plane, tmp_path, repository, helm_version, group, namespace):
    sh = users.with_python(plane, tmp_path, helm_version)
    origin = tmp_path / "origin"
    users.git(tmp_path, "clone", repository, origin)
    install(sh, origin.as_uri())

    # The next version pins another release of a library.
    for name, old, new in (
        ("kubectl_crdsafe/__init__.py", re.escape(__version__), "99.0.0"),
        ("constraints.txt", "durationpy==.*", users.OTHER_PIN),
    ):
        (origin / name).write_text(re.sub(old, new, (origin / name).read_text()))
    users.git(origin, "commit", "--all", "--message=Next version")
    sh.helm("plugin", "update", "crdsafe")

    assert sh.helm("crdsafe", "--version").out == "crdsafe 99.0.0\n"
    libraries = (plugins(sh) / "origin/.helm-env").glob(f"lib/*/*/{users.OTHER_PIN.replace('==', '-')}.*")
    assert list(libraries)
    users.check_helm_upgrade(sh, group, namespace)
    check_clean_uninstall(sh)


@both_helms
def test_on_musl_only_the_archive_installs(plane, tmp_path, repository, downloads, helm_version):
    sh = users.without_python(plane, tmp_path, helm_version)
    users.script(sh, "ldd", "echo 'musl libc (x86_64)' >&2; exit 1")
    refused = install(sh, repository, expect=1).err
    assert "cannot be installed from source on musl (Alpine)" in refused
    assert "Use a release archive" in refused
    check_clean_uninstall(sh)

    install(sh, f"{downloads}/{ARCHIVE}")
    assert sh.helm("crdsafe", "--version").out == f"crdsafe {__version__}\n"


def test_installing_from_source_without_python_says_so(plane, tmp_path, repository):
    refused = install(users.without_python(plane, tmp_path), repository, expect=1)
    assert "needs Python 3.11 to 3.14, and python3 is not on PATH" in refused.err


def test_a_python_that_will_not_do_is_named(plane, tmp_path, repository):
    sh = users.with_python(plane, tmp_path)
    folder, old = tmp_path / "clone", users.script(sh, "old-python", "exit 1")
    users.git(tmp_path, "clone", repository, folder)
    refused = install(sh, folder, env={"CRDSAFE_PYTHON": str(old)}, expect=1)
    assert f"needs Python 3.11 to 3.14, and {old} is not that" in refused.err
    assert not (folder / ".helm-env").exists()
