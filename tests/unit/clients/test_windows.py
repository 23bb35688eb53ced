"""What can be checked of Windows on any system. `make windows` runs the rest under Wine."""

import io
import os
import sys
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pytest

from kubectl_crdsafe.clients import windows
from kubectl_crdsafe.clients.kubeconfig import in_kube_folder
from kubectl_crdsafe.errors import CrdsafeError
from kubectl_crdsafe.features.convert.files import write_files
from kubectl_crdsafe.features.gitops.checkout import _link_target


@pytest.fixture
def on_windows(monkeypatch):
    monkeypatch.setattr(windows, "is_windows", lambda: True)
    monkeypatch.setattr(os, "environ", {})


def test_a_pipe_gets_utf_8_and_its_own_line_endings(on_windows, monkeypatch):
    piped = io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n")
    for name in "stdout", "stderr":
        monkeypatch.setattr(sys, name, piped)
    windows.prepare_process()
    print("\u6771\u00fc\r\nb", file=piped, flush=True)
    assert piped.buffer.getvalue() == "\u6771\u00fc\r\nb\n".encode()


@pytest.mark.parametrize(
    ("with_config", "expected"),
    [
        (["home", "network", "profile"], "home"),
        (["network", "profile"], "network"),
        (["profile"], "profile"),
        ([], "home"),
    ],
)
def test_the_home_is_the_one_that_kubectl_takes(on_windows, tmp_path, with_config, expected):
    for name in "home", "network", "profile":
        (tmp_path / name / ".kube").mkdir(parents=True)
    for name in with_config:
        (tmp_path / name / ".kube" / "config").touch()
    os.environ |= {"HOME": f"{tmp_path}/home", "USERPROFILE": f"{tmp_path}/profile"}
    os.environ |= {"HOMEDRIVE": str(tmp_path), "HOMEPATH": "/network"}
    assert in_kube_folder("config") == f"{tmp_path}/{expected}/.kube/config"


def held_for(refusals, monkeypatch):
    real, left = Path.replace, iter(range(refusals))

    def replace(path, target):
        if next(left, None) is not None:
            raise PermissionError(13, "Access is denied")
        return real(path, target)

    monkeypatch.setattr(Path, "replace", replace)
    monkeypatch.setattr(windows.time, "sleep", lambda _: None)


def test_a_move_waits_for_a_scanner_but_not_for_ever(on_windows, monkeypatch, tmp_path):
    (tmp_path / "draft").mkdir()
    held_for(3, monkeypatch)
    assert windows.moved(tmp_path / "draft", tmp_path / "whole").is_dir()
    held_for(100, monkeypatch)
    with pytest.raises(PermissionError):
        windows.moved(tmp_path / "whole", tmp_path / "other")


def test_convert_leaves_nothing_beside_a_read_only_file(monkeypatch, tmp_path):
    def unlink(path, missing_ok=False):
        if not path.stat().st_mode & 0o200:
            raise PermissionError(13, "Access is denied")
        os.remove(path)  # noqa: PTH107

    (file := tmp_path / "cart.yaml").touch(0o444)
    held_for(1, monkeypatch)
    monkeypatch.setattr(Path, "unlink", unlink)
    with pytest.raises(CrdsafeError, match=r"cannot write .*cart\.yaml: Access is denied"):
        write_files({file: (b"", b"new")})
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (r"..\base\crds", "../base/crds"),
        (r"\\?\C:\repo\base", "base"),
        (r"\\?\D:\secrets", "/D:/secrets"),
        (r"C:\repository", "/C:/repository"),
    ],
)
def test_a_link_in_a_checkout_is_read_with_slashes(target, expected):
    link = SimpleNamespace(readlink=lambda: PureWindowsPath(target))
    assert _link_target(link, PureWindowsPath(r"C:\repo")) == expected
