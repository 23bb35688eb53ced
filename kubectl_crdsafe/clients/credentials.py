"""Turns a resolved kubeconfig into an authenticated connection pool."""

import base64
import os
import ssl
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.request import getproxies

import urllib3

from kubectl_crdsafe import __version__
from kubectl_crdsafe.clients.credential_plugin import plugin_credentials
from kubectl_crdsafe.clients.kubeconfig import Target
from kubectl_crdsafe.clients.proxies import import_client, pool_manager
from kubectl_crdsafe.model.errors import InputError
from kubectl_crdsafe.model.objects import Json, dig

POOL_SIZE = 32
# Debian, Fedora and RHEL, SUSE, and macOS.
SYSTEM_CA_FILES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


@dataclass(frozen=True)
class Channel:
    pool: urllib3.PoolManager
    headers: urllib3.HTTPHeaderDict


def preload_client() -> None:
    """Import what a proxy needs in the background, for a caller that is about to wait for Helm.

    Logging in then would be quicker still, but a credential plugin may prompt, and Helm runs it too.
    """
    if getproxies().keys() - {"no"}:
        threading.Thread(target=import_client).start()


def open_channel(target: Target) -> Channel:
    try:
        user, pool = _settled_user(target), pool_manager(target)
        pool.connection_pool_kw["maxsize"] = POOL_SIZE
        if target.server.startswith("https"):
            context = _tls_context(target.cluster, user)
            pool.connection_pool_kw.update(
                ssl_context=context,
                cert_reqs=context.verify_mode,
                server_hostname=target.cluster.get("tls-server-name"),
            )
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot load the credentials of context {target.name}: {error}",
            "Log in again, and check with: kubectl get --raw /version",
        ) from error
    return Channel(pool, _headers(user))


def _settled_user(target: Target) -> Json:
    """The user with plain credentials. A plugin that fails is an error, and never anonymity."""
    user = {key: value for key, value in target.user.items() if key not in ("exec", "auth-provider")}
    if "tokenFile" in user:
        user["token"] = Path(user.pop("tokenFile")).read_text().strip()
    # Renewing a provider's token would spend the refresh token that kubectl has on disk.
    if provided := dig(target.user, "auth-provider", "config"):
        user.setdefault("token", provided.get("id-token") or provided.get("access-token"))
    if "exec" in target.user and "token" not in user:
        user.update(plugin_credentials(target))
    return user


def _tls_context(cluster: Json, user: Json) -> ssl.SSLContext:
    if cluster.get("insecure-skip-tls-verify"):
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        context = urllib3.util.create_urllib3_context(cert_reqs=ssl.CERT_NONE)
    else:
        with _pem_file(cluster, "certificate-authority") as authority:
            context = ssl.create_default_context(cafile=authority)
        if not authority:
            _trust_system(context)
        # Verify as Go does: accept a CA that lacks key identifiers, and an intermediate as the anchor.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    with _pem_file(user, "client-certificate") as certificate, _pem_file(user, "client-key") as key:
        if certificate:
            context.load_cert_chain(certificate, key)
    return context


@contextmanager
def _pem_file(entry: Json, key: str) -> Iterator[Path | None]:
    """`ssl` reads keys only from files, so inline data is in a private one for as long as that takes."""
    if data := entry.get(f"{key}-data"):
        try:
            pem = base64.b64decode(str(data))
        except ValueError:
            raise ValueError(f"{key}-data is not base64") from None
        with tempfile.TemporaryDirectory(prefix="crdsafe-") as folder:
            path = Path(folder) / key
            path.write_bytes(pem)
            yield path
    elif key in entry and not Path(entry[key]).exists():
        raise ValueError(f"its {key} {entry[key]} does not exist")
    else:
        yield Path(entry[key]) if key in entry else None


def _trust_system(context: ssl.SSLContext) -> None:
    """A bundled OpenSSL looks only where the distribution that built it keeps its CAs."""
    if not os.environ.get("SSL_CERT_FILE") and ssl.get_default_verify_paths().cafile is None:
        for name in SYSTEM_CA_FILES:
            if os.access(name, os.R_OK):
                context.load_verify_locations(name)
                return


def _authorization(user: Json) -> str | None:
    if user.get("token"):
        return f"Bearer {user['token']}"
    if "username" in user and "password" in user:
        return urllib3.make_headers(basic_auth=f"{user['username']}:{user['password']}")["authorization"]
    return None


def _headers(user: Json) -> urllib3.HTTPHeaderDict:
    headers = urllib3.HTTPHeaderDict({"User-Agent": f"crdsafe/{__version__}"})
    named = [
        ("Authorization", _authorization(user)),
        ("Impersonate-User", user.get("as")),
        ("Impersonate-Uid", user.get("as-uid")),
        *(("Impersonate-Group", group) for group in user.get("as-groups", [])),
    ]
    for key, values in user.get("as-user-extra", {}).items():
        named += [(f"Impersonate-Extra-{key.replace('/', '%2F')}", value) for value in values]
    for name, value in named:
        if value:
            headers.add(name, value)
    return headers
