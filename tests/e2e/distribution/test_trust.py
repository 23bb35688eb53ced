"""Which servers crdsafe trusts must not depend on its Python, nor on where its OpenSSL was built."""

import ssl

import pytest

from kubectl_crdsafe.clients import credentials
from kubectl_crdsafe.clients.kubeconfig import Target
from kubectl_crdsafe.clients.transport import Transport
from kubectl_crdsafe.errors import UnreachableError
from tests.support.old_ca import OldCaProxy


@pytest.fixture
def proxy(plane, tmp_path):
    with OldCaProxy(plane) as running:
        running.ca_file = tmp_path / "ca.pem"
        running.ca_file.write_bytes(running.ca_pem)
        yield running


def major_version(proxy, ca_file=None):
    cluster = {"server": proxy.url} | ({"certificate-authority": str(ca_file)} if ca_file else {})
    target = Target("test", cluster, {"token": proxy.plane.token}, "default")
    return Transport(target).request("GET", "/version", doing="ask the version")["major"]


def test_a_ca_without_key_identifiers_passes_under_python_3_13s_defaults(proxy, monkeypatch):
    default_context = ssl.create_default_context

    def strict_context(**options):
        context = default_context(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict_context)
    assert major_version(proxy, proxy.ca_file) == "1"


def test_the_systems_cas_are_found_where_openssl_does_not_look(proxy, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    elsewhere = ssl.get_default_verify_paths()._replace(cafile=None, capath=None)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: elsewhere)
    with pytest.raises(UnreachableError, match="certificate verify failed"):
        major_version(proxy)

    monkeypatch.setattr(credentials, "SYSTEM_CA_FILES", ("/no/such/file", str(proxy.ca_file)))
    assert major_version(proxy) == "1"
    # A kubeconfig that names a CA trusts that one alone.
    with pytest.raises(UnreachableError, match="certificate verify failed"):
        major_version(proxy, proxy.plane.ca_file)
