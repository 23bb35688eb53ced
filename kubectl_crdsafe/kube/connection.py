"""Which cluster to reach and as whom, as the host's flags and environment say it."""

from dataclasses import field
from typing import Any

from kubectl_crdsafe.frozen import frozen

# How fast objects are written unless `--rate` says otherwise.
OBJECTS_PER_SECOND = 200


@frozen
class Connection:
    """Overrides on top of the kubeconfig. An empty value overrides nothing."""

    kubeconfig: str = ""
    context: str = ""
    cluster: str = ""
    user: str = ""
    namespace: str = ""
    server: str = ""
    token: str = field(default="", repr=False)
    as_user: str = ""
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    certificate_authority: str = ""
    client_certificate: str = ""
    client_key: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    # In seconds; 0 takes the default, since every request has a limit.
    request_timeout: float = 0
    # A `kubernetes.client.ApiClient`, in place of all the above but the namespace and the time limit.
    client: Any = field(default=None, repr=False)
