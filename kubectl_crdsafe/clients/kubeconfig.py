"""Resolves kubeconfig files and flags to one cluster, one user and one proxy, by kubectl's rules.

The Kubernetes client's own loader is not used: it takes no flags, and it lets the last file choose the
context where kubectl lets the first, which would aim at the wrong cluster. Its choice of proxy differs from
Go's too: it takes ALL_PROXY, prefers lower case, proxies loopback, and reads `.x` and `*.x` otherwise.
"""

import ipaddress
import os
import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

from kubectl_crdsafe.clients.client_library import importing_client
from kubectl_crdsafe.clients.windows import kubectl_home
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.connection import Connection
from kubectl_crdsafe.kube.objects import Json, dig

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


@frozen
class Target:
    name: str
    cluster: Json
    user: Json = field(repr=False)
    namespace: str
    # A caller's own `ApiClient`, which then holds the credentials.
    client: Any = field(default=None, repr=False)

    @property
    def server(self) -> str:
        return without_password(str(self.cluster["server"])).rstrip("/")

    @property
    def uses_tls(self) -> bool:
        return urlsplit(self.server).scheme == "https"

    @property
    def uses_plugin(self) -> bool:
        """As in client-go, any other credential outranks a credential plugin."""
        given = {key.removesuffix("-data") for key in self.user}
        has_certificate = given >= {"client-certificate", "client-key"}
        outranked = has_certificate or given & {"token", "tokenFile", "username"}
        return self.uses_tls and "exec" in given and not outranked

    def as_kubeconfig(self) -> Json:
        context = {"cluster": self.name, "user": self.name, "namespace": self.namespace}
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": self.name,
            "clusters": [{"name": self.name, "cluster": self.cluster}],
            "users": [{"name": self.name, "user": self.user}],
            "contexts": [{"name": self.name, "context": context}],
        }


@dataclass
class _Merged:
    current_context: str = ""
    entries: dict[str, dict[str, Json]] = field(
        default_factory=lambda: {"cluster": {}, "user": {}, "context": {}}
    )

    def entry(self, kind: str, name: str) -> Json:
        if not name:
            return {}
        if name not in self.entries[kind]:
            problem = f"the kubeconfig has no {kind} named {name!r}"
            raise InputError(problem, f"List them with: kubectl config get-{kind}s")
        return dict(self.entries[kind][name])


def without_password(text: str) -> str:
    """Drops the `user:password@` of any URL in it."""
    return re.sub(r"//[^/\s]*@", "//", text)


def context_names(connection: Connection) -> list[str]:
    return sorted(_merge(connection).entries["context"])


def resolve(connection: Connection) -> Target:
    if connection.client is not None:
        return _of_client(connection)
    merged = _merge(connection)
    name = connection.context or merged.current_context
    context = merged.entry("context", name)
    cluster = merged.entry("cluster", connection.cluster or context.get("cluster", ""))
    # Like kubectl, tolerate a context whose user is gone: flags may supply the credentials.
    own_user = merged.entries["user"].get(context.get("user", ""), {})
    user = merged.entry("user", connection.user) if connection.user else own_user
    namespace = str(connection.namespace or context.get("namespace") or _default_namespace())
    if not (cluster.get("server") or connection.server):
        name, (cluster, user) = name or "in-cluster", _in_cluster()
    return _overridden(Target(name, cluster, user, namespace), connection)


def _of_client(connection: Connection) -> Target:
    for setting in (each.name for each in fields(connection)):
        if getattr(connection, setting) and setting not in ("client", "namespace", "request_timeout"):
            raise InputError(f"both a client and {setting} were given", "Leave one of them out.")
    if not hasattr(connection.client, "rest_client"):
        problem = f"the client is a {type(connection.client).__name__}"
        raise InputError(problem, "Pass a kubernetes.client.ApiClient.")
    server = _server_url(connection.client.configuration.host)
    namespace = connection.namespace or _default_namespace()
    return Target(without_password(server), {"server": server}, {}, namespace, connection.client)


def in_kube_folder(name: str) -> str:
    """Empty for a user who has no home, as in a container with no HOME and no entry in /etc/passwd."""
    try:
        return str(kubectl_home() / ".kube" / name)
    except RuntimeError:
        return ""


def _merge(connection: Connection) -> _Merged:
    if connection.kubeconfig and not Path(connection.kubeconfig).exists():
        raise InputError(f"the kubeconfig {connection.kubeconfig} does not exist", "Check --kubeconfig.")
    listed = (os.environ.get("KUBECONFIG") or in_kube_folder("config")).split(os.pathsep)
    paths = [Path(name) for name in ([connection.kubeconfig] if connection.kubeconfig else listed) if name]
    merged = _Merged()
    for path in filter(Path.exists, paths):
        try:
            # kubectl reads the first document and ignores the rest.
            config = next(yaml.load_all(path.read_bytes(), Loader=yaml.CSafeLoader), None) or {}
            merged.current_context = merged.current_context or str(config.get("current-context") or "")
            for kind, entries in merged.entries.items():
                for entry in config.get(f"{kind}s") or []:
                    entries.setdefault(str(entry["name"]), _anchored(entry.get(kind) or {}, path.parent))
        except (OSError, yaml.YAMLError, AttributeError, KeyError, TypeError) as error:
            # A YAML error quotes the line, which may hold a credential.
            cause = error.strerror if isinstance(error, OSError) else "it is not a valid kubeconfig"
            raise InputError(f"cannot read {path}: {cause}", "Check it with: kubectl config view") from error
    return merged


def _anchored(entry: Json, folder: Path) -> Json:
    """Paths in a kubeconfig are relative to the file that holds them."""
    anchored = {key: value for key, value in entry.items() if value not in (None, "")}
    for key in anchored.keys() & _FILE_KEYS:
        anchored[key] = str(folder.absolute() / anchored[key])
    command = dig(entry, "exec", "command")
    if command and os.sep in command:
        anchored["exec"] = {**entry["exec"], "command": str(folder.absolute() / command)}
    return anchored


def _in_pod() -> bool:
    announced = os.environ.get("KUBERNETES_SERVICE_HOST") and os.environ.get("KUBERNETES_SERVICE_PORT")
    return bool(announced) and (SERVICE_ACCOUNT / "token").is_file()


def _default_namespace() -> str:
    """In a pod, client-go takes the pod's namespace, even with a kubeconfig for another cluster."""
    if not _in_pod():
        return "default"
    file = SERVICE_ACCOUNT / "namespace"
    return os.environ.get("POD_NAMESPACE") or (file.read_text().strip() if file.exists() else "") or "default"


def _in_cluster() -> tuple[Json, Json]:
    """The cluster and the user of the pod's service account."""
    if not _in_pod():
        problem = "no cluster is configured: there is no kubeconfig with a current context"
        raise InputError(problem, "Set KUBECONFIG, or choose a context with: kubectl config use-context NAME")
    token, authority = str(SERVICE_ACCOUNT / "token"), str(SERVICE_ACCOUNT / "ca.crt")
    with importing_client():
        from kubernetes.client.configuration import Configuration
        from kubernetes.config.config_exception import ConfigException
        from kubernetes.config.incluster_config import InClusterConfigLoader
    found = Configuration()
    try:
        InClusterConfigLoader(token, authority).load_and_set(found)
    except (ConfigException, OSError) as error:
        problem = f"cannot use the pod's service account in {SERVICE_ACCOUNT}: {error}"
        raise InputError(problem, "Check the pod's volumes, or set KUBECONFIG.") from error
    # The file and not the token, so that Helm too follows its rotation.
    return {"server": found.host, "certificate-authority": found.ssl_ca_cert}, {"tokenFile": token}


def _server_url(server: str) -> str:
    """As in client-go, a bare host and port means plain HTTP."""
    url = server if "://" in server else f"http://{server}"
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        problem = f"{without_password(url)} is not the address of a server"
        raise InputError(problem, "Write it as https://HOST:PORT.")
    return url


def _overridden(target: Target, flags: Connection) -> Target:
    cluster, user = dict(target.cluster), dict(target.user)

    def override(entry: Json, key: str, value: object, *replaced: str) -> None:
        if value:
            for other in (*replaced, f"{key}-data"):
                entry.pop(other, None)
            entry[key] = str(Path(str(value)).absolute()) if key in _FILE_KEYS else value

    authorities = ("certificate-authority", "certificate-authority-data")
    override(cluster, "server", flags.server, "tls-server-name")
    cluster["server"] = _server_url(str(cluster["server"]))
    override(cluster, "tls-server-name", flags.tls_server_name)
    override(cluster, "certificate-authority", flags.certificate_authority, "insecure-skip-tls-verify")
    override(cluster, "insecure-skip-tls-verify", flags.insecure_skip_tls_verify, *authorities)
    override(user, "token", flags.token, "tokenFile", "exec", "auth-provider")
    override(user, "client-certificate", flags.client_certificate)
    override(user, "client-key", flags.client_key)
    override(user, "as", flags.as_user)
    override(user, "as-uid", flags.as_uid)
    override(user, "as-groups", list(flags.as_groups))
    if "as" not in user and any(user.get(key) for key in ("as-uid", "as-groups", "as-user-extra")):
        raise InputError("a group or a uid cannot be impersonated without a user", "Name the user too.")
    return Target(target.name or without_password(cluster["server"]), cluster, user, target.namespace)


def proxy_for(target: Target) -> str:
    """Its URL, or nothing for a direct connection."""
    proxy = str(target.cluster.get("proxy-url") or _from_environment(target.server))
    # Go leaves the name lookup to a SOCKS proxy.
    return re.sub("^socks5:", "socks5h:", proxy) if "://" in proxy else proxy and f"http://{proxy}"


def is_loopback(server: str) -> bool:
    host = urlsplit(server).hostname or ""
    return host == "localhost" or _is_within(host, "127.0.0.0/8") or _is_within(host, "::1")


def _from_environment(server: str) -> str:
    url = urlsplit(server)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    exempt = (entry.strip() for entry in _variable("no_proxy").lower().split(","))
    if is_loopback(server) or any(_exempts(entry, host, port) for entry in exempt if entry):
        return ""
    return _variable(f"{url.scheme}_proxy")


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _exempts(entry: str, host: str, port: int) -> bool:
    if with_port := re.fullmatch(r"(\[.*\]|[^:]*):(\d+)", entry):
        if int(with_port[2]) != port:
            return False
        entry = with_port[1].strip("[]")
    elif entry == "*":
        return True
    if _is_within(host, "0.0.0.0/0") or ":" in host:
        return _is_within(host, entry)
    if entry.startswith((".", "*.")):
        return host.endswith(entry.removeprefix("*"))
    return host == entry or host.endswith(f".{entry}")


def _is_within(host: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(network, strict=False)
    except ValueError:
        return False
