"""A caller's own `ApiClient`, described for Helm, which can take nothing but a kubeconfig."""

import base64
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from kubectl_crdsafe.clients.credentials import open_channel
from kubectl_crdsafe.clients.kubeconfig import Target
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.objects import Json

# Any other header might choose the cluster or the identity, as a gateway's do.
_HARMLESS_HEADERS = ("accept", "accept-encoding", "content-type", "user-agent")
_IMPERSONATION = {"impersonate-user": "as", "impersonate-uid": "as-uid"}
_EXTRA = "impersonate-extra-"


def as_plain_target(target: Target) -> Target:
    """A caller's `ApiClient` in a kubeconfig's terms, with its credentials as they are at this moment."""
    configuration = target.client.configuration
    user: Json = {}
    for name, value in open_channel(target).current_headers().items():
        if name.lower().startswith(_EXTRA):
            user.setdefault("as-user-extra", {})[unquote(name.lower().removeprefix(_EXTRA))] = [value]
        else:
            user |= _user_fields(name, value)
    if not target.uses_tls and user.keys() & {"token", "username"}:
        raise _impossible("sends credentials over http://, which Helm never does")
    if configuration.cert_file:
        user["client-certificate"] = _absolute(configuration.cert_file)
        user["client-key"] = _absolute(configuration.key_file or configuration.cert_file)
    cluster = {**target.cluster, **_trust(configuration)}
    if configuration.tls_server_name:
        cluster["tls-server-name"] = configuration.tls_server_name
    # Set only if the client goes through its proxy for this server.
    pool = target.client.rest_client.pool_manager
    if getattr(pool, "proxy", None) or getattr(pool, "proxy_url", None):
        if configuration.proxy_headers:
            raise _impossible("has proxy_headers, which Helm cannot send")
        cluster["proxy-url"] = configuration.proxy
    return Target(target.name, cluster, user, target.namespace)


def _user_fields(header: str, value: str) -> Json:
    name = header.lower()
    scheme, _, secret = value.partition(" ")
    if name == "authorization" and scheme.lower() == "bearer":
        return {"token": secret}
    if name == "authorization" and scheme.lower() == "basic":
        username, _, password = base64.b64decode(secret).decode(errors="replace").partition(":")
        return {"username": username, "password": password}
    if name in _IMPERSONATION:
        return {_IMPERSONATION[name]: value}
    if name == "impersonate-group":
        return {"as-groups": [value]}
    if name in _HARMLESS_HEADERS:
        return {}
    raise _impossible(f"sends the header {header} in a form that Helm cannot")


def _trust(configuration: Any) -> Json:
    if not configuration.verify_ssl:
        return {"insecure-skip-tls-verify": True}
    inline = configuration.ca_cert_data or ""
    pem = (ssl.DER_cert_to_PEM_cert(inline) if isinstance(inline, bytes) else inline).encode()
    if configuration.ssl_ca_cert:
        pem += b"\n" + Path(configuration.ssl_ca_cert).read_bytes()
    return {"certificate-authority-data": base64.b64encode(pem).decode()} if pem else {}


def _absolute(path: str) -> str:
    return str(Path(path).absolute())


def _impossible(reason: str) -> InputError:
    advice = "Name a kubeconfig and a context in place of the client, or pass manifests in place of a chart."
    return InputError(f"cannot give Helm the same cluster and identity: the client {reason}", advice)
