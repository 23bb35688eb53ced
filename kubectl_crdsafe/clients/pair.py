"""A command's two clients, crdsafe's own and Helm, aimed at one target that is resolved once.

That happens at first use, so an offline command reads no kubeconfig. Helm can start before the HTTP stack
has been imported.
"""

from functools import cached_property
from typing import TYPE_CHECKING

from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.clients.kubeconfig import Target, resolve
from kubectl_crdsafe.kube.connection import Connection

if TYPE_CHECKING:
    from kubectl_crdsafe.clients.cluster import Cluster


class Clients:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.helm = Helm(connection, self._target_for_helm)

    @cached_property
    def cluster(self) -> "Cluster":
        from kubectl_crdsafe.clients.cluster import Cluster

        return Cluster(self.connection, self._target)

    @cached_property
    def _target(self) -> Target:
        return resolve(self.connection)

    def _target_for_helm(self) -> Target:
        if self._target.uses_plugin:
            # Helm's planning runs are silent, so a prompt to log in must come before them.
            self.cluster.log_in()
        if self._target.client is None:
            return self._target
        from kubectl_crdsafe.clients.own_client import as_plain_target

        return as_plain_target(self._target)
