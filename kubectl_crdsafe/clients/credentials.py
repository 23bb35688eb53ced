"""An authenticated connection to a resolved target, as kubectl would make it.

The Kubernetes client builds the pool. Its TLS checks, logins and headers differ from those of Go's client,
so they are set here. So is a kubeconfig's `exec` plugin run here: the client's own runner ignores kubectl's
preferences file (kuberc), waits for ever, and goes on anonymously if the plugin fails.
"""

import base64
import os
import shutil
import ssl
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import orjson
import urllib3
import yaml

from kubectl_crdsafe import __version__
from kubectl_crdsafe.clients.client_library import importing_client
from kubectl_crdsafe.clients.kubeconfig import Target, in_kube_folder, proxy_for
from kubectl_crdsafe.clients.log import log
from kubectl_crdsafe.clients.temporary import temporary_root
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import Json, dig

# Long enough to log in through a browser.
TIMEOUT = 300.0
_CLUSTER_INFO = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
    "disable-compression",
)
_POOL_SIZE = 32
# Debian, Fedora and RHEL, SUSE, and macOS.
SYSTEM_CA_FILES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
# What Go leaves unescaped in a header's name, beside letters and digits.
_LEGAL_IN_HEADER = "!#$&'*+^`|"


def _plugin_credentials(target: Target) -> Json:
    """As the fields of a kubeconfig's user. A `ValueError` says why there are none."""
    try:
        status = dig(orjson.loads(_output(target)), "status")
    except orjson.JSONDecodeError:
        status = None
    credentials = {"token": token} if (token := dig(status, "token")) else {}
    for entry, key in ("client-certificate", "clientCertificateData"), ("client-key", "clientKeyData"):
        if pem := dig(status, key):
            credentials[f"{entry}-data"] = base64.b64encode(str(pem).encode()).decode()
    if not credentials:
        raise ValueError("its credential plugin printed no token and no certificate")
    return credentials


def _output(target: Target) -> bytes:
    plugin = target.user["exec"]
    command = str(dig(plugin, "command") or "")
    if not command:
        raise ValueError("its credential plugin has no command")
    check_allowed(command)
    interactive = bool(sys.stdin) and sys.stdin.isatty() and plugin.get("interactiveMode") != "Never"
    if plugin.get("interactiveMode") == "Always" and not interactive:
        raise ValueError(f"{command} needs a terminal, and standard input is not one")
    log.debug("running the credential plugin %s", command)
    env = os.environ | {str(dig(item, "name")): str(dig(item, "value")) for item in plugin.get("env") or ()}
    try:
        done = subprocess.run(
            # Only `which` finds a script such as gcloud.cmd on Windows.
            [shutil.which(command) or command, *map(str, plugin.get("args") or ())],
            stdin=None if interactive else subprocess.DEVNULL,
            # Its stderr is ours, terminal or not: it may hold a code that someone must enter.
            stdout=subprocess.PIPE,
            env=env | {"KUBERNETES_EXEC_INFO": _exec_info(target, interactive)},
            timeout=TIMEOUT,
        )
    except subprocess.TimeoutExpired as error:
        raise ValueError(f"{command} gave no answer in {TIMEOUT:g}s") from error
    except OSError as error:
        hint = plugin.get("installHint") or ""
        raise ValueError(f"cannot start {command}: {error.strerror}\n{hint}".strip()) from error
    if done.returncode:
        raise ValueError(f"{command} exited with {done.returncode}")
    return done.stdout


def check_allowed(command: str) -> None:
    named = os.environ.get("KUBERC", "")
    path = Path(named or in_kube_folder("kuberc"))
    turned_off = named == "off" or os.environ.get("KUBECTL_KUBERC", "").lower() == "false"
    if turned_off or not (named or path.is_file()):
        return
    try:
        documents = list(yaml.load_all(path.read_bytes(), Loader=yaml.CSafeLoader))
    except (OSError, yaml.YAMLError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not valid YAML"
        raise InputError(f"cannot read {path}: {cause}", "Correct it, or set KUBERC=off.") from error
    preferences = next((document for document in documents if dig(document, "kind") == "Preference"), None)
    policy, allowlist = (dig(preferences, f"credentialPlugin{key}") for key in ("Policy", "Allowlist"))
    if policy in (None, "", "AllowAll") and allowlist is None:
        return
    if policy == "Allowlist" and isinstance(allowlist, list):
        allowed = (dig(entry, "command") or dig(entry, "name") for entry in allowlist)
        if _program(command) in (_program(str(name)) for name in allowed if name):
            return
    raise InputError(
        f"{path} does not allow the credential plugin {command}",
        "If you trust it, set credentialPluginPolicy to Allowlist and add it to credentialPluginAllowlist.",
    )


def _program(command: str) -> str:
    return os.path.normpath(shutil.which(command) or command)


def _exec_info(target: Target, interactive: bool) -> str:
    plugin, cluster = target.user["exec"], target.cluster
    spec: Json = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = {key: value for key, value in cluster.items() if key in _CLUSTER_INFO}
        if authority := cluster.get("certificate-authority"):
            pem = Path(authority).read_bytes()
            spec["cluster"].setdefault("certificate-authority-data", base64.b64encode(pem).decode())
        for extension in cluster.get("extensions") or ():
            if dig(extension, "name") == "client.authentication.k8s.io/exec":
                spec["cluster"]["config"] = dig(extension, "extension")
    info = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    return orjson.dumps(info).decode()


@frozen
class Channel:
    """The pool of the client's REST client. Its `request` would encode bodies anew and retry unseen."""

    pool: urllib3.PoolManager
    headers: urllib3.HTTPHeaderDict = field(repr=False)
    # The client's `Configuration`, which holds the token and may renew it.
    configuration: Any = field(default=None, repr=False)

    def current_headers(self) -> urllib3.HTTPHeaderDict:
        headers = self.headers.copy()
        try:
            settings = self.configuration.auth_settings() if self.configuration else {}
        except Exception as error:
            # A caller's hook can raise anything.
            raise InputError(f"cannot renew the client's token: {error}", "Log in again.") from error
        for setting in settings.values():
            if setting["value"]:
                headers[setting["key"].title()] = setting["value"].strip()
        # Python's own complaint would quote the value.
        if broken := [name for name, value in headers.items() if "\n" in value or "\r" in value]:
            raise InputError(f"the {broken[0]} header would hold a line break", "Check the credentials.")
        return headers


def open_channel(target: Target) -> Channel:
    if (client := target.client) is not None:
        headers = {**client.default_headers, **({"Cookie": client.cookie} if client.cookie else {})}
        given = urllib3.HTTPHeaderDict({name: str(value) for name, value in headers.items()})
        return Channel(client.rest_client.pool_manager, given, client.configuration)
    try:
        # As in client-go, credentials go only over TLS.
        user = _settled_user(target) if target.uses_tls else {}
        configuration = _configuration(target, user)
        pool = _pool(target, configuration)
        if target.uses_tls:
            pool.connection_pool_kw["ssl_context"] = _tls_context(target.cluster, user)
    except (OSError, ValueError) as error:
        problem = f"cannot load the credentials of context {target.name}: {error}"
        raise InputError(problem, "Log in again, and check with: kubectl get --raw /version") from error
    return Channel(pool, Channel(pool, _headers(target.user), configuration).current_headers(), configuration)


def _configuration(target: Target, user: Json) -> Any:
    with importing_client():
        from kubernetes.client.configuration import Configuration
    proxy, authorization = proxy_for(target), _authorization(target, user)
    # The client would ignore a password in the proxy's URL.
    login = _url_login(proxy) if proxy.startswith("http") else ""
    return Configuration(
        host=target.server,
        api_key={"BearerToken": authorization} if authorization else None,
        verify_ssl=not target.cluster.get("insecure-skip-tls-verify"),
        tls_server_name=target.cluster.get("tls-server-name") if target.uses_tls else None,
        connection_pool_maxsize=_POOL_SIZE,
        proxy=proxy,
        no_proxy="",
        proxy_headers={"Proxy-Authorization": login} if login else None,
    )


def _pool(target: Target, configuration: Any) -> urllib3.PoolManager:
    with importing_client():
        from kubernetes.client.rest import RESTClientObject
    try:
        pool: urllib3.PoolManager = RESTClientObject(configuration).pool_manager
    except ImportError as error:
        problem = f"cannot use the SOCKS proxy of context {target.name}: PySocks is not installed"
        advice = "Use an HTTP proxy, or install crdsafe with pip and add: pip install PySocks"
        raise InputError(problem, advice) from error
    except ValueError:
        # It would quote the URL, with any password.
        problem = f"the proxy of context {target.name} is not a valid URL"
        raise InputError(problem, "Check proxy-url and HTTPS_PROXY.") from None
    return pool


def _settled_user(target: Target) -> Json:
    """The user with plain credentials. A plugin that fails is an error, and never anonymity."""
    user = dict(target.user)
    if "tokenFile" in user and ("token" not in user or Path(user["tokenFile"]).exists()):
        user["token"] = Path(user["tokenFile"]).read_text().strip()
    # The client would renew a provider's token, and so spend the refresh token that kubectl has on disk.
    if provided := dig(user, "auth-provider", "config"):
        user.setdefault("token", provided.get("id-token") or provided.get("access-token"))
    return user | _plugin_credentials(target) if target.uses_plugin else user


def _tls_context(cluster: Json, user: Json) -> ssl.SSLContext:
    """The client's own would be stricter than Go's, and would need inline keys on disk for the whole run."""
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
        with tempfile.TemporaryDirectory(prefix="crdsafe-", dir=temporary_root()) as folder:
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


def _authorization(target: Target, user: Json) -> str:
    # Go puts a password in the server's URL first.
    if login := _url_login(str(target.cluster["server"])):
        return login
    if user.get("token"):
        return f"Bearer {_as_utf8(user['token'])}"
    return _basic(user["username"], user.get("password", "")) if "username" in user else ""


def _url_login(url: str) -> str:
    parts = urlsplit(url)
    return _basic(unquote(parts.username), unquote(parts.password or "")) if parts.username else ""


def _basic(username: str, password: str) -> str:
    """In UTF-8, as Go sends it. The client uses Latin-1."""
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()


def _headers(user: Json) -> urllib3.HTTPHeaderDict:
    """The client knows nothing of impersonation."""
    headers = urllib3.HTTPHeaderDict({"User-Agent": f"crdsafe/{__version__}"})
    named = [
        ("Impersonate-User", user.get("as")),
        ("Impersonate-Uid", user.get("as-uid")),
        *(("Impersonate-Group", group) for group in user.get("as-groups", [])),
    ]
    for key, values in user.get("as-user-extra", {}).items():
        named += [(f"Impersonate-Extra-{quote(str(key), _LEGAL_IN_HEADER)}", value) for value in values]
    for name, value in named:
        if value:
            headers.add(name, _as_utf8(value))
    return headers


def _as_utf8(value: object) -> str:
    """Python sends a header as Latin-1, and the server reads it as UTF-8."""
    return str(value).encode(errors="surrogateescape").decode("latin-1")
