import sys

import pytest

from tests.e2e.distribution import users
from tests.support.shell import PROJECT


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_a_pip_install_runs_the_main_job(plane, tmp_path, dist, repository, source, group, namespace):
    sh = users.with_python(plane, tmp_path)
    [wheel] = dist.glob("*.whl")
    sh.run("python3", "-m", "venv", "--without-pip", "env")
    sh.env["PATH"] = f"{tmp_path}/env/bin:{sh.env['PATH']}"

    pip = [sys.executable, "-m", "pip", "--python", "env", "install", "--no-compile"]
    wanted = wheel if source == "wheel" else f"git+{repository.as_uri()}"
    sh.run(*pip, "--constraint", PROJECT / "constraints.txt", wanted)

    users.check_diff_and_apply(sh, group, namespace)
    assert sh.run("crdsafe-helm", "version").out == sh.helm("version").out


def test_building_for_pip_on_musl_says_why_it_cannot_work(sh):
    on_musl = "import platform; platform.libc_ver = lambda: ('', ''); import distribution.backend"
    refused = sh.run(sys.executable, "-c", on_musl, env={"PYTHONPATH": str(PROJECT)}, expect=1)
    assert "cannot be installed from source on musl (Alpine)" in refused.err
