import json
from contextlib import nullcontext

import pytest

from kubectl_crdsafe.clients.credentials import check_allowed
from kubectl_crdsafe.errors import InputError


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / ".kube").mkdir()
    (tmp_path / "login").touch(mode=0o700)
    for name in "HOME", "PATH":
        monkeypatch.setenv(name, str(tmp_path))
    for name in "KUBERC", "KUBECTL_KUBERC":
        monkeypatch.delenv(name, raising=False)
    return tmp_path


@pytest.mark.parametrize(
    ("policy", "allowlist", "env", "allowed"),
    [
        (None, None, {}, True),
        ("AllowAll", None, {}, True),
        ("DenyAll", None, {}, False),
        ("DenyAll", None, {"KUBERC": "off"}, True),
        ("DenyAll", None, {"KUBECTL_KUBERC": "false"}, True),
        ("Allowlist", [{"name": "login"}], {}, True),
        ("Allowlist", [{"command": "other"}, {"command": "login"}], {}, True),
        ("Allowlist", [{"command": "/elsewhere/login"}], {}, False),
        ("Allowlist", None, {}, False),
        ("AllowAll", [{"command": "login"}], {}, False),
        ("Unknown", None, {}, False),
    ],
)
def test_the_policy_for_credential_plugins(home, monkeypatch, policy, allowlist, env, allowed):
    kuberc = {"kind": "Preference", "credentialPluginPolicy": policy, "credentialPluginAllowlist": allowlist}
    (home / ".kube" / "kuberc").write_text(json.dumps(kuberc))
    for name, value in env.items():
        monkeypatch.setenv(name, value)

    for command in "login", str(home / "login"):
        with nullcontext() if allowed else pytest.raises(InputError, match="does not allow"):
            check_allowed(command)


def test_a_named_file_must_exist(home, monkeypatch):
    check_allowed("login")
    monkeypatch.setenv("KUBERC", str(home / "absent"))

    with pytest.raises(InputError, match=r"cannot read .*absent"):
        check_allowed("login")
