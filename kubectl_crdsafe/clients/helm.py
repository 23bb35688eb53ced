"""The user's own Helm, aimed at the same cluster and identity as crdsafe.

Helm would read the user's kubeconfig afresh at each run, so it is given a private one that describes the
target which crdsafe has resolved. To see or change a render, crdsafe lends Helm one of its own modules as
the post-renderer.
"""

import atexit
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from threading import Timer

import orjson

from kubectl_crdsafe.clients import interrupts
from kubectl_crdsafe.clients.helm_program import find_helm
from kubectl_crdsafe.clients.kubeconfig import Target
from kubectl_crdsafe.clients.log import log
from kubectl_crdsafe.clients.relay import Relay, runner_reads_output
from kubectl_crdsafe.clients.temporary import temporary_root
from kubectl_crdsafe.clients.withholding import WITHHELD, without_url_secrets, without_webhook_words
from kubectl_crdsafe.errors import HelmError, HelmRefusalError
from kubectl_crdsafe.kube.connection import Connection
from kubectl_crdsafe.kube.release import HelmVersion
from kubectl_crdsafe.shell import spell

_PLANNING_TIMEOUT = 600
_LONG_WAIT = 10
_SECRET_FLAG = re.compile(r"--(set(-\w+)?|kube-token|username|password|post-renderer-args|description)")
_PLUGIN = "crdsafe-post-renderer"


class Helm:
    """With no connection, Helm gets no kubeconfig at all. `target` gives that connection, resolved."""

    def __init__(self, connection: Connection | None, target: Callable[[], Target] | None = None) -> None:
        self._connection, self._target = connection, target
        self._begun: dict[tuple[str, ...], subprocess.Popen[bytes]] = {}
        self.has_run = self.has_failed = False
        self.on_long_wait: Callable[[str], None] = log.debug

    @cached_property
    def scratch(self) -> Path:
        """A private folder that lasts as long as this process."""
        folder = tempfile.mkdtemp(prefix="crdsafe-", dir=temporary_root())
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def close(self) -> None:
        """Remove the private folder now, for a process that goes on."""
        if folder := vars(self).pop("scratch", None):
            shutil.rmtree(folder, ignore_errors=True)

    @cached_property
    def version(self) -> HelmVersion:
        return HelmVersion.parse(Helm(None).output(["version", "--short"], "ask Helm its version").decode())

    @property
    def major(self) -> int:
        return self.version.major

    def begin(self, arguments: Sequence[str]) -> None:
        """Start a command that writes nothing. The next `output` of the very same one takes its result."""
        process = self._begun[tuple(arguments)] = self._start(arguments, {})
        atexit.register(_end, process)

    def output(
        self,
        arguments: Sequence[str],
        doing: str,
        env: Mapping[str, str] | None = None,
        *,
        timeout: float | None = None,
    ) -> bytes:
        """Run a command that writes nothing to the cluster, and return its stdout."""
        doing = without_url_secrets(doing)
        begun = None if env else self._begun.pop(tuple(arguments), None)
        process = begun or self._start(arguments, env or {})
        reminder = Timer(_LONG_WAIT, self.on_long_wait, [f"Still waiting for Helm to {doing}."])
        reminder.daemon = True
        reminder.start()
        try:
            output, errors = process.communicate(timeout=timeout or _PLANNING_TIMEOUT)
        except subprocess.TimeoutExpired as error:
            raise HelmError(f"cannot {doing}: Helm gave no answer in time", "Check the network.") from error
        finally:
            reminder.cancel()
            _end(process)
        if process.returncode:
            said = without_url_secrets(without_webhook_words(errors.decode(errors="replace").strip()))
            cause = said[max(said.find("Error: "), 0) :].removeprefix("Error: ").split("\n\nUse --debug")[0]
            raise HelmRefusalError(doing, cause, output=said, exit_code=max(process.returncode, 1))
        return output

    def _start(self, arguments: Sequence[str], env: Mapping[str, str]) -> subprocess.Popen[bytes]:
        command, environment = self._prepared(arguments)
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**environment, "HELM_DEBUG": "false", **env},
        )

    def run(
        self, arguments: Sequence[str], env: Mapping[str, str] | None = None, *, quiet: bool = False
    ) -> int:
        """Give Helm the terminal, and wait even if interrupted. A negative code is a signal that ended it."""
        command, environment = self._prepared(arguments)
        self.has_run = True
        process = None

        def pass_on() -> None:
            # Windows would kill it, and gives Ctrl-C to the whole console anyway.
            if process and os.name != "nt":
                process.terminate()

        with interrupts.diverted_to(pass_on), Relay() as relay:
            stdout, stderr = relay.streams(self.scratch) if runner_reads_output() else (None, None)
            process = subprocess.Popen(
                command,
                env={**environment, **(env or {})},
                stdout=subprocess.DEVNULL if quiet else stdout,
                stderr=stderr,
            )
            if interrupts.received():
                pass_on()
            code = relay.wait(process)
        self.has_failed = code != 0
        return code

    @cached_property
    def _program(self) -> str:
        return find_helm()

    def _prepared(self, arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
        """The command line and the environment of one run."""
        program, pinned = self._program, self._pinned()
        command = [program, *arguments]
        if self._connection and (named := self._connection.kubeconfig):
            # Helm's own flag, where the user's words still hold it, would outrank the environment.
            for position, word in enumerate(arguments, start=1):
                if f"--kubeconfig={named}" in (word, f"{command[position - 1]}={word}"):
                    command[position] = word.removesuffix(named) + pinned.kubeconfig
        log.debug("running %s", _fit_to_show(command))
        return command, _environment(pinned)

    def _pinned(self) -> Connection:
        """The user's own kubeconfig may name another cluster by now."""
        if not (self._connection and self._target):
            return Connection(kubeconfig=os.devnull)
        given, target = self._connection, self._target()
        has_certificate = given.client_certificate or given.client_key
        beyond_helm = given.cluster or given.user or given.as_uid or has_certificate
        if "auth-provider" in target.user and not beyond_helm:
            # Helm saves a renewed token to the file that it read, and the old one may then be spent.
            return replace(given, context=given.context or target.name, namespace=target.namespace)
        with tempfile.NamedTemporaryFile(dir=self.scratch, prefix="kubeconfig-", delete=False) as file:
            file.write(orjson.dumps(target.as_kubeconfig(), option=orjson.OPT_NON_STR_KEYS))
        return Connection(kubeconfig=file.name, context=target.name, namespace=target.namespace)


def _end(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.kill()


def _environment(given: Connection) -> dict[str, str]:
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


def _fit_to_show(command: Sequence[str]) -> str:
    """Without values and credentials."""
    shown = []
    for before, word in zip(["", *command], command, strict=False):
        flag, equals, _ = word.partition("=")
        if _SECRET_FLAG.fullmatch(before):
            shown.append(WITHHELD)
        elif equals and _SECRET_FLAG.fullmatch(flag):
            shown.append(f"{flag}={WITHHELD}")
        else:
            shown.append(spell(without_url_secrets(word)))
    return " ".join(shown)


def post_renderer(helm: Helm, module: str, argument: Path) -> tuple[list[str], dict[str, str]]:
    """The flags and environment with which Helm runs `python -m module argument`."""
    words = ["-m", module, str(argument)]
    if not helm.version.post_renderer_is_plugin:
        return [f"--post-renderer={sys.executable}", *(f"--post-renderer-args={word}" for word in words)], {}
    # Helm 4 takes only a plugin, so it gets a temporary one beside the user's.
    folder = Path(tempfile.mkdtemp(dir=helm.scratch)) / _PLUGIN
    folder.mkdir()
    plugin = {
        "apiVersion": "v1",
        "type": "postrenderer/v1",
        "name": _PLUGIN,
        "version": "1.0.0",
        "runtime": "subprocess",
        "runtimeConfig": {"platformCommand": [{"command": "$CRDSAFE_PYTHON", "args": words}]},
    }
    (folder / "plugin.yaml").write_bytes(orjson.dumps(plugin))
    installed = (
        os.environ.get("HELM_PLUGINS") or helm.output(["env", "HELM_PLUGINS"], "find plugins").decode()
    )
    plugins = os.pathsep.join((installed.strip(), str(folder.parent)))
    return [f"--post-renderer={_PLUGIN}"], {"HELM_PLUGINS": plugins, "CRDSAFE_PYTHON": sys.executable}
