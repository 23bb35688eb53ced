"""A kubeconfig that gets kubectl to the cluster gets crdsafe there, by the same way."""

import base64
import json
import sys
from importlib.util import find_spec

import pytest
import urllib3

from kubectl_crdsafe.clients.credentials import open_channel
from kubectl_crdsafe.clients.kubeconfig import Target
from tests.support.tunnel import tunnel

# In the API server's certificate. Only the tunnel is ever asked for it.
REMOTE = "kubernetes.default.svc"


def inline(path):
    return base64.b64encode(path.read_bytes()).decode()


def kubeconfig(shop, user=None, **cluster):
    config = shop.sh.plane.kubeconfig_data(user=user)
    config["clusters"][0]["cluster"] |= {key.replace("_", "-"): value for key, value in cluster.items()}
    return {"KUBECONFIG": str(shop.sh.write("kubeconfig", config))}


def clients(shop, env):
    yield lambda: shop.sh.kubectl("get", "crd", env=env)
    yield lambda: shop.crdsafe("diff", shop.crd(), env=env)


@pytest.mark.parametrize("form", ["files", "inline", "plugin"])
def test_a_client_certificate_logs_in_and_leaves_no_copy(shop, tmp_path_factory, form):
    plane, scratch = shop.sh.plane, tmp_path_factory.mktemp("scratch")
    certificate, key, version = plane.admin_certificate, plane.admin_key, "client.authentication.k8s.io/v1"
    status = {"clientCertificateData": certificate.read_text(), "clientKeyData": key.read_text()}
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    plugin = {"command": sys.executable, "args": ["-c", f"print({answer!r})"], "interactiveMode": "Never"}
    user = {
        "files": {"client-certificate": str(certificate), "client-key": str(key)},
        "inline": {"client-certificate-data": inline(certificate), "client-key-data": inline(key)},
        "plugin": {"exec": {"apiVersion": version, **plugin}},
    }[form]
    env = kubeconfig(shop, user, certificate_authority=None, certificate_authority_data=inline(plane.ca_file))

    for run in clients(shop, env | {"TMPDIR": str(scratch)}):
        run()

    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        ({"client-certificate": "/no/such.crt"}, "its client-certificate /no/such.crt does not exist"),
        ({"client-certificate-data": "secret!"}, "client-certificate-data is not base64"),
        ({"client-certificate-data": "c2VjcmV0"}, "PEM"),
    ],
)
def test_a_bad_certificate_is_named_and_not_quoted(shop, user, cause):
    said = shop.crdsafe("diff", shop.crd(), env=kubeconfig(shop, user), expect=1).err

    assert "cannot load the credentials of context test" in said
    assert cause in said
    assert "secret" not in said


def test_the_servers_name_is_checked(shop):
    env = kubeconfig(shop, tls_server_name="other.example.com")
    assert "certificate" in shop.crdsafe("diff", shop.crd(), env=env, expect=1).err


def test_a_password_is_sent_only_without_a_token():
    def authorization(**user):
        return open_channel(Target("test", {"server": "https://127.0.0.1"}, user, "")).headers[
            "Authorization"
        ]

    assert authorization(username="me", password="pw") == "Basic bWU6cHc="
    assert authorization(username="me", password="pw", token="t") == "Bearer t"


def test_a_kubeconfigs_proxy_gets_its_password_and_outranks_no_proxy(shop):
    with tunnel(shop.sh.plane) as (address, asked):
        env = kubeconfig(shop, proxy_url=f"http://me:p%40ss@{address}") | {"NO_PROXY": "*"}
        for run in clients(shop, env):
            asked.clear()
            run()
            assert asked == {(shop.sh.plane.url.removeprefix("https://"), "Basic bWU6cEBzcw==")}


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_the_environments_proxy_is_for_all_but_loopback(shop, scheme):
    with tunnel(shop.sh.plane) as (address, asked):
        for server, expected in (shop.sh.plane.url, set()), (f"https://{REMOTE}", {(f"{REMOTE}:443", None)}):
            for run in clients(shop, kubeconfig(shop, server=server) | {"HTTPS_PROXY": scheme + address}):
                asked.clear()
                run()
                assert asked == expected


@pytest.mark.parametrize(("exempt", "proxied"), [("10.0.0.0/8", False), ("192.168.0.0/16", True)])
def test_no_proxy_takes_ranges(monkeypatch, exempt, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", exempt)

    # Opening a channel connects to nothing.
    pool = open_channel(Target("test", {"server": "https://10.1.2.3"}, {}, "")).pool

    assert isinstance(pool, urllib3.ProxyManager) is proxied


@pytest.mark.skipif(bool(find_spec("socks")), reason="PySocks is installed")
def test_a_socks_proxy_names_what_it_needs(shop):
    env = kubeconfig(shop, proxy_url="socks5://127.0.0.1:1")
    assert "pip install PySocks" in shop.crdsafe("diff", shop.crd(), env=env, expect=1).err


def test_a_connection_imports_only_the_rest_client_of_the_kubernetes_package(shop):
    said = shop.crdsafe("diff", shop.crd(), env={"PYTHONPROFILEIMPORTTIME": "1"}).err
    imported = {line.rpartition("|")[2].strip() for line in said.splitlines()}

    assert "kubernetes.client.rest" in imported
    assert not imported & {"pydantic", "requests", "websocket"}
