"""Where the bundle starts. Its programs are copies of one executable, told apart by name."""

import os
import sys
from importlib import import_module

PROGRAMS = {
    "kubectl-crdsafe": "kubectl_crdsafe.cli.main",
    "kubectl_complete-crdsafe": "kubectl_crdsafe.cli.complete",
    "helm-crdsafe": "helm_plugin.main",
    "crdsafe-helm": "helm_plugin.shim",
}
CHILD_MODULES = (
    "kubectl_crdsafe.clients.capture",
    "kubectl_crdsafe.clients.jq_worker",
    "kubectl_crdsafe.releases.stand_in",
)


def restore_environment() -> None:
    """Undo the start's changes, so that Helm and credential plugins load the system's libraries.

    This process is not affected: its loader has read the library path already.
    """
    if sys.platform == "linux":
        # launcher.c sets these. Only it can start this program again on every host.
        sys.executable = os.environ.pop("_CRDSAFE_LAUNCHER")
        sys.argv[0] = os.environ.pop("_CRDSAFE_CALLED_AS")
        for name in "LD_LIBRARY_PATH", "LD_PRELOAD":
            os.environ.pop(name, None)
            if (kept := os.environ.pop(f"_CRDSAFE_KEPT_{name}", None)) is not None:
                os.environ[name] = kept
    elif sys.platform == "win32":
        import ctypes

        os.add_dll_directory(sys.prefix)
        ctypes.windll.kernel32.SetDllDirectoryW(None)
    # With these set, a bundle started further down would take its libraries to be set up.
    for name in [name for name in os.environ if name.startswith("_PYI_")]:
        del os.environ[name]


def program_module() -> str:
    """A link's own name decides. Under any other name, such as `helm`, its target's does."""
    for path in sys.argv[0], sys.executable:
        name = path.replace("\\", "/").rpartition("/")[2].removesuffix(".exe")
        if name in PROGRAMS:
            return PROGRAMS[name]
    sys.exit(f"error: this program was renamed\nGive it back one of these names: {', '.join(PROGRAMS)}")


def main() -> None:
    restore_environment()
    # The core starts `sys.executable -m MODULE ARGUMENT` as a Helm post-renderer, and to run jq.
    if sys.argv[1:-1] in [["-m", module] for module in CHILD_MODULES]:
        import_module(sys.argv[2]).main(sys.argv[-1])
    else:
        import_module(program_module()).main()


if __name__ == "__main__":
    main()
