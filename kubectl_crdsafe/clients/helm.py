"""The user's own Helm, aimed at the same cluster as crdsafe."""

import atexit
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import orjson

from kubectl_crdsafe.clients import interrupts
from kubectl_crdsafe.clients.helm_program import find_helm
from kubectl_crdsafe.clients.kubeconfig import resolve
from kubectl_crdsafe.model.connection import Connection
from kubectl_crdsafe.model.errors import HelmError

_PLANNING_TIMEOUT = 600
_MEND = "Mend what Helm reports, then run the command again."
_UNLOCK = (
    "If no Helm is at work on the release, one was killed: clear that with `helm crdsafe rollback`, "
    "or after a first install with `helm crdsafe uninstall --keep-crds`."
)


class Helm:
    """With no connection, Helm gets no kubeconfig at all."""

    def __init__(self, connection: Connection | None) -> None:
        self._connection = connection
        self.has_run = False

    @cached_property
    def scratch(self) -> Path:
        """A private folder that lasts as long as this process."""
        folder = tempfile.mkdtemp(prefix="crdsafe-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    @cached_property
    def major(self) -> int:
        return 3 if self.output(["version", "--short"], "ask Helm its version").startswith(b"v3") else 4

    def output(self, arguments: Sequence[str], doing: str, env: Mapping[str, str] | None = None) -> bytes:
        """Run a command that writes nothing to the cluster, and return its stdout."""
        try:
            done = subprocess.run(
                [self._program, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env={**self._environment, "HELM_DEBUG": "false", **(env or {})},
                timeout=_PLANNING_TIMEOUT,
            )
        except subprocess.TimeoutExpired as error:
            raise HelmError(f"cannot {doing}: Helm gave no answer in time", "Check the network.") from error
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()
            cause = said[max(said.find("Error: "), 0) :].removeprefix("Error: ").split("\n\nUse --debug")[0]
            raise HelmError(
                f"cannot {doing}: {cause}",
                f"{_UNLOCK if 'another operation (' in cause else _MEND} Nothing was changed.",
                output=said,
                exit_code=max(done.returncode, 1),
            )
        return done.stdout

    def run(self, arguments: Sequence[str], env: Mapping[str, str] | None = None) -> int:
        """Give Helm the terminal, and wait even if interrupted. A negative code is a signal that ended it."""
        self.has_run = True
        process = None

        def pass_on() -> None:
            # Windows would kill it, and gives Ctrl-C to the whole console anyway.
            if process and os.name != "nt":
                process.terminate()

        with interrupts.diverted_to(pass_on):
            process = subprocess.Popen([self._program, *arguments], env={**self._environment, **(env or {})})
            if interrupts.received():
                pass_on()
            return process.wait()

    @cached_property
    def _program(self) -> str:
        return find_helm()

    @cached_property
    def _environment(self) -> dict[str, str]:
        given = self._connection or Connection(kubeconfig=os.devnull)
        if given.cluster or given.user or given.as_uid or given.client_certificate or given.client_key:
            # Helm has no setting for these, so it gets a kubeconfig with all overrides worked in.
            flattened = self.scratch / "kubeconfig"
            flattened.touch(mode=0o600)
            flattened.write_bytes(orjson.dumps(resolve(given).as_kubeconfig()))
            given = Connection(kubeconfig=str(flattened))
        # Every variable is set, so that one left over in the shell cannot aim Helm elsewhere.
        return {
            **os.environ,
            **({"KUBECONFIG": given.kubeconfig} if given.kubeconfig else {}),
            "HELM_KUBECONTEXT": given.context,
            "HELM_NAMESPACE": given.namespace,
            "HELM_KUBEAPISERVER": given.server,
            "HELM_KUBETOKEN": given.token,
            "HELM_KUBEASUSER": given.as_user,
            "HELM_KUBEASGROUPS": ",".join(given.as_groups),
            "HELM_KUBECAFILE": given.certificate_authority,
            "HELM_KUBETLS_SERVER_NAME": given.tls_server_name,
            "HELM_KUBEINSECURE_SKIP_TLS_VERIFY": str(given.insecure_skip_tls_verify).lower(),
        }
