"""`crdsafe-helm` as a process. Where a test must see what Helm receives, a script stands in for Helm."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from helm_plugin.shim import guarded_arguments
from tests.e2e.distribution import users
from tests.support import binaries
from tests.support.shell import Shell

SHIM = Path(sys.executable).with_name("crdsafe-helm")


def test_arguments_stdin_and_the_exit_code_pass_through(sh):
    users.script(sh, "helm", 'printf "[%s]" "$@"; cat; echo oops >&2; exit 7')
    done = sh.run(SHIM, "-n", "install", "template", "a b", "", stdin="piped", expect=7)
    assert (done.out, done.err) == ("[-n][install][template][a b][]piped", "oops\n")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGPIPE])
def test_a_signal_reaches_helm(sh, number):
    users.script(sh, "helm", "echo started; read line")
    with subprocess.Popen([SHIM, "list"], env=sh.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shim:
        assert shim.stdout.readline() == b"started\n"
        shim.send_signal(number)
    assert shim.returncode == -number


def test_passing_through_imports_nothing_heavy(sh):
    imports = sh.run(SHIM, "version", env={"PYTHONPROFILEIMPORTTIME": "1"}).err
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "helm_plugin.shim" in modules
    assert not modules & {"click", "yaml", "orjson", "kubernetes", "subprocess"}


@pytest.mark.parametrize("disguise", ["link", "script", "bundle"])
def test_it_finds_the_real_helm_behind_itself(sh, disguise, request):
    real = sh.helm("version").out
    if disguise == "script":
        users.script(sh, "helm", f'exec {SHIM} "$@"')
    else:
        target = SHIM if disguise == "link" else request.getfixturevalue("krew_folder") / "crdsafe-helm"
        (sh.tools / "helm").unlink()
        (sh.tools / "helm").symlink_to(target)
    alone = sh.helm("version", env={"PATH": str(sh.tools)}, expect=1)
    assert "helm leads only to crdsafe-helm" in alone.err

    sh.env["PATH"] = os.pathsep.join([str(sh.tools), str(binaries.helm().parent)])
    for helm_bin in "", "helm", str(SHIM):
        assert sh.helm("version", env={"HELM_BIN": helm_bin}).out == real


@pytest.mark.parametrize("command", [["list"], ["uninstall", "shop"]])
def test_a_loop_that_it_cannot_see_into_ends_in_an_error(sh, command):
    users.script(sh, "helm", 'exec "$MANAGED" "$@"')
    assert (
        "keeps calling crdsafe-helm back" in sh.run(SHIM, *command, env={"MANAGED": str(SHIM)}, expect=1).err
    )


def test_a_wrong_helm_bin_is_an_error_and_no_other_helm_is_used(sh):
    assert "/no/helm was not found" in sh.run(SHIM, "version", env={"HELM_BIN": "/no/helm"}, expect=1).err


@pytest.mark.parametrize("helm_version", binaries.HELM_VERSIONS)
def test_it_finds_the_verb_where_helm_does(plane, tmp_path, helm_version):
    sh = Shell(plane, tmp_path, helm_version)
    listing = sh.helm("--help").out.partition("\nFlags:\n")[2].partition("\n\n")[0]
    flags = [next(word for word in line.split() if word.startswith("--")) for line in listing.splitlines()]
    assert "--kube-context" in flags
    hidden = ["--logtostderr", "--alsologtostderr", "--skip-headers", "--one-output", "-v"]
    for flag in {*flags, *hidden, "-n", "-nshop", "--values"} - {"--help"}:
        arguments = [flag, "rollback", "--help"]
        helm_rolls_back = "helm rollback <RELEASE>" in sh.helm(*arguments, expect=None).out
        assert (guarded_arguments(arguments) is not None) == helm_rolls_back, flag
