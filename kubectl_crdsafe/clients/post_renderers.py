"""Lends Helm one of crdsafe's own modules as its post-renderer."""

import os
import sys
import tempfile
from pathlib import Path

import orjson

from kubectl_crdsafe.clients.helm import Helm

_PLUGIN = "crdsafe-post-renderer"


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
