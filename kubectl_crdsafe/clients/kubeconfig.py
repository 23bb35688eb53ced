"""Resolves kubeconfig files and flags to one cluster and one user, by kubectl's rules.

The Python client's own merge lets the last file choose the context where kubectl lets the first,
which would aim at the wrong cluster.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from kubectl_crdsafe.model.connection import Connection
from kubectl_crdsafe.model.errors import InputError
from kubectl_crdsafe.model.objects import Json, dig

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


@dataclass(frozen=True)
class Target:
    name: str
    cluster: Json
    user: Json = field(repr=False)
    namespace: str

    @property
    def server(self) -> str:
        return str(self.cluster["server"]).rstrip("/")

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
            raise InputError(
                f"the kubeconfig has no {kind} named {name!r}", f"List them with: kubectl config get-{kind}s"
            )
        return dict(self.entries[kind][name])


def context_names(connection: Connection) -> list[str]:
    return sorted(_merge(connection).entries["context"])


def resolve(connection: Connection) -> Target:
    merged = _merge(connection)
    name = connection.context or merged.current_context
    context = merged.entry("context", name)
    cluster = merged.entry("cluster", connection.cluster or context.get("cluster", ""))
    user_name = context.get("user", "")
    # Like kubectl, tolerate a context whose user is gone: flags may supply the credentials.
    user = merged.entry("user", connection.user) or dict(merged.entries["user"].get(user_name, {}))
    target = Target(name, cluster, user, context.get("namespace") or "default")
    if not (cluster.get("server") or connection.server):
        target = _in_cluster()
    return _overridden(target, connection)


def _merge(connection: Connection) -> _Merged:
    if connection.kubeconfig and not Path(connection.kubeconfig).exists():
        raise InputError(f"the kubeconfig {connection.kubeconfig} does not exist", "Check --kubeconfig.")
    listed = (os.environ.get("KUBECONFIG") or str(Path.home() / ".kube" / "config")).split(os.pathsep)
    paths = [Path(name) for name in ([connection.kubeconfig] if connection.kubeconfig else listed) if name]
    merged = _Merged()
    for path in filter(Path.exists, paths):
        try:
            config = yaml.load(path.read_bytes(), Loader=yaml.CSafeLoader) or {}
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


def _in_cluster() -> Target:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    if not (host and port and (SERVICE_ACCOUNT / "token").exists()):
        raise InputError(
            "no cluster is configured: there is no kubeconfig with a current context",
            "Set KUBECONFIG, or choose a context with: kubectl config use-context NAME",
        )
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    namespace = SERVICE_ACCOUNT / "namespace"
    return Target(
        "in-cluster",
        {"server": server, "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt")},
        {"tokenFile": str(SERVICE_ACCOUNT / "token")},
        namespace.read_text().strip() if namespace.exists() else "default",
    )


def _overridden(target: Target, flags: Connection) -> Target:
    cluster, user = dict(target.cluster), dict(target.user)

    def override(entry: Json, key: str, value: object, *replaced: str) -> None:
        if value:
            for other in (*replaced, f"{key}-data"):
                entry.pop(other, None)
            entry[key] = str(Path(str(value)).absolute()) if key in _FILE_KEYS else value

    authorities = ("certificate-authority", "certificate-authority-data")
    server = flags.server if "://" in flags.server else flags.server and f"https://{flags.server}"
    override(cluster, "server", server, "tls-server-name")
    override(cluster, "tls-server-name", flags.tls_server_name)
    override(cluster, "certificate-authority", flags.certificate_authority, "insecure-skip-tls-verify")
    override(cluster, "insecure-skip-tls-verify", flags.insecure_skip_tls_verify, *authorities)
    override(user, "token", flags.token, "tokenFile", "exec", "auth-provider")
    override(user, "client-certificate", flags.client_certificate)
    override(user, "client-key", flags.client_key)
    override(user, "as", flags.as_user)
    override(user, "as-uid", flags.as_uid)
    override(user, "as-groups", list(flags.as_groups))
    return Target(target.name or cluster["server"], cluster, user, flags.namespace or target.namespace)
