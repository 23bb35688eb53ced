import json
import os

import pytest

from kubectl_crdsafe.clients.kubeconfig import resolve
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.connection import Connection
from kubectl_crdsafe.kube.durations import parse_duration


def write(path, name):
    path.parent.mkdir()
    cluster = {"server": f"https://{name}.invalid", "certificate-authority": "ca.crt"}
    config = {
        "current-context": name,
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": "me", "user": {"token": name}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": "me", "namespace": name}}],
    }
    path.write_text(json.dumps(config))
    return str(path)


@pytest.fixture
def two_files(tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    files = [str(tmp_path / "missing"), str(tmp_path / "empty")]
    files += [write(tmp_path / name / "config", name) for name in ("first", "second")]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(files))
    return tmp_path


def test_the_first_file_wins_as_in_kubectl(two_files):
    assert resolve(Connection()).server == "https://first.invalid"
    second = resolve(Connection(context="second"))
    assert (second.user, second.namespace) == ({"token": "first"}, "second")
    assert second.cluster["certificate-authority"] == str(two_files / "second" / "ca.crt")


@pytest.mark.usefixtures("two_files")
def test_an_unknown_context_is_an_error_and_not_the_default():
    with pytest.raises(InputError, match="no context named 'third'"):
        resolve(Connection(context="third"))


def test_no_kubeconfig_is_an_error_and_not_a_default_address(monkeypatch):
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)

    with pytest.raises(InputError, match="no cluster is configured"):
        resolve(Connection())


def test_a_broken_kubeconfig_is_named_without_quoting_it(tmp_path):
    (tmp_path / "config").write_text("users: [{token: hunter2")

    with pytest.raises(InputError, match=r"config: it is not a valid kubeconfig$"):
        resolve(Connection(kubeconfig=str(tmp_path / "config")))


@pytest.mark.parametrize(
    ("text", "seconds"), [("0", 0), ("30", 30), ("1m30s", 90), ("1.5h", 5400), ("250ms", 0.25)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "soon", "5 m", "1d", "-1s", "m"])
def test_what_is_no_duration(text):
    with pytest.raises(InputError):
        parse_duration(text)
