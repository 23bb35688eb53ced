"""A caller's own `ApiClient` decides the cluster and the identity, for crdsafe and for Helm."""

import os

import pytest
from kubernetes.client import ApiClient, Configuration
from kubernetes.config import new_client_from_config_dict

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.pair import Clients
from kubectl_crdsafe.errors import ApiError, HelmError, InputError
from kubectl_crdsafe.kube.connection import Connection


@pytest.fixture(autouse=True)
def _no_other_cluster(sh, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    monkeypatch.setenv("HOME", str(sh.home))
    monkeypatch.setenv("HELM_BIN", str(sh.tools / "helm"))


@pytest.mark.parametrize("login", ["token", "certificate"])
def test_both_act_as_the_client_does(plane, namespace, login):
    certificate = {"client-certificate": str(plane.admin_certificate), "client-key": str(plane.admin_key)}
    client = new_client_from_config_dict(
        plane.kubeconfig_data(user=None if login == "token" else certificate)
    )
    connection = Connection(client=client, namespace=namespace)
    assert Cluster(connection).crd("absent.example.com") is None
    assert Clients(connection).helm.output(["list", "-o", "json"], "list").strip() == b"[]"

    client.set_default_header("Impersonate-User", "nobody")

    with pytest.raises(ApiError, match='User "nobody"'):
        Cluster(connection).crd("absent.example.com")
    with pytest.raises(HelmError, match=f'User "nobody".*"{namespace}"'):
        Clients(connection).helm.output(["list"], "list")


def test_a_renewed_token_is_used(plane):
    configuration = Configuration(
        plane.url, {"BearerToken": "stale"}, {"BearerToken": "Bearer"}, ca_cert_data=plane.ca_file.read_text()
    )
    connection = Connection(client=ApiClient(configuration))
    cluster, helm = Cluster(connection), Clients(connection).helm
    with pytest.raises(ApiError, match="Unauthorized"):
        cluster.crd("absent.example.com")
    with pytest.raises(HelmError):
        helm.output(["list"], "list")

    configuration.refresh_api_key_hook = lambda renewed: renewed.api_key.update(BearerToken=plane.token)

    assert cluster.crd("absent.example.com") is None
    assert helm.output(["list", "-o", "json"], "list").startswith(b"[")


def test_what_cannot_be_honoured_is_an_error(plane):
    client = new_client_from_config_dict(plane.kubeconfig_data())
    client.set_default_header("X-Tenant", "blue")
    plain = ApiClient(Configuration("http://127.0.0.1:1", {"BearerToken": "Bearer t"}))

    for each, cause in (client, "the header X-Tenant"), (plain, "over http://"):
        with pytest.raises(InputError, match=f"cannot give Helm the same cluster and identity.*{cause}"):
            Clients(Connection(client=each)).helm.output(["list"], "list")
    with pytest.raises(InputError, match="both a client and context"):
        Cluster(Connection(client=client, context="prod"))
    with pytest.raises(InputError, match="the client is a Configuration"):
        Cluster(Connection(client=client.configuration))
