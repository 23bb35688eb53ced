"""Turns a resolved kubeconfig into an authenticated connection pool, through the Kubernetes client."""

import importlib
import os
import ssl
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import urllib3

from kubectl_crdsafe import __version__
from kubectl_crdsafe.clients.credential_plugin import plugin_credentials
from kubectl_crdsafe.clients.kubeconfig import Target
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
# The client's imports are circular and its loader shares temporary files, so neither is safe in threads.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Channel:
    pool: urllib3.PoolManager
    headers: urllib3.HTTPHeaderDict


def preload_client() -> None:
    """Import the client in the background, for a caller that is about to wait for Helm.

    Logging in then would be quicker still, but a credential plugin may prompt, and Helm runs it too.
    """

    def load() -> None:
        with _ONE_AT_A_TIME:
            importlib.import_module("kubernetes.config")

    threading.Thread(target=load).start()


def open_channel(target: Target) -> Channel:
    # Imported late: it takes longer than all the rest of start-up.
    with _ONE_AT_A_TIME:
        from kubernetes.client import Configuration
        from kubernetes.client.rest import RESTClientObject
        from kubernetes.config import ConfigException
        from kubernetes.config.kube_config import KubeConfigLoader

    try:
        configuration = Configuration()
        settled = replace(target, user=_settled_user(target))
        with _ONE_AT_A_TIME:
            KubeConfigLoader(settled.as_kubeconfig()).load_and_set(configuration)
        configuration.connection_pool_maxsize = POOL_SIZE
        pool: urllib3.PoolManager = RESTClientObject(configuration).pool_manager
        if target.server.startswith("https"):
            pool.connection_pool_kw.update(
                ssl_context=_tls_context(configuration), ca_certs=None, cert_file=None, key_file=None
            )
    except (ConfigException, OSError, ValueError, ImportError) as error:
        raise InputError(
            f"cannot load the credentials of context {target.name}: {error}",
            "Log in again, and check with: kubectl get --raw /version",
        ) from error
    return Channel(pool, _headers(target.user, configuration.api_key.get("BearerToken")))


def _settled_user(target: Target) -> Json:
    """The user with plain credentials. The client's loader would go on anonymously if a plugin failed."""
    user = {key: value for key, value in target.user.items() if key not in ("exec", "auth-provider")}
    if "tokenFile" in user:
        user["token"] = Path(user.pop("tokenFile")).read_text().strip()
    # Renewing a provider's token would spend the refresh token that kubectl has on disk.
    if provided := dig(target.user, "auth-provider", "config"):
        user.setdefault("token", provided.get("id-token") or provided.get("access-token"))
    if "exec" in target.user and "token" not in user:
        user.update(plugin_credentials(target))
    return user


def _tls_context(configuration: Any) -> ssl.SSLContext:
    if configuration.verify_ssl:
        context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
        if not configuration.ssl_ca_cert:
            _trust_system(context)
        # Verify as Go does: accept a CA that lacks key identifiers, and an intermediate as the anchor.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    else:
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        context = urllib3.util.create_urllib3_context(cert_reqs=ssl.CERT_NONE)
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file)
    return context


def _trust_system(context: ssl.SSLContext) -> None:
    """A bundled OpenSSL looks only where the distribution that built it keeps its CAs."""
    if not os.environ.get("SSL_CERT_FILE") and ssl.get_default_verify_paths().cafile is None:
        for name in SYSTEM_CA_FILES:
            if os.access(name, os.R_OK):
                context.load_verify_locations(name)
                return


def _headers(user: Json, authorization: str | None) -> urllib3.HTTPHeaderDict:
    headers = urllib3.HTTPHeaderDict({"User-Agent": f"crdsafe/{__version__}"})
    named = [
        ("Authorization", authorization),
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
