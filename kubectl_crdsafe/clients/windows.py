"""What it takes to behave on Windows as kubectl does there, and as crdsafe does everywhere else."""

import io
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TextIO

_OBEY_ESCAPE_CODES = 0x0004
_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)


def is_windows() -> bool:
    return sys.platform == "win32"


def prepare_process() -> None:
    # A pipe or a file would get the system's code page, and a CR before each LF. Both spoil YAML and patches.
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", newline="\n")
    # Otherwise a git.exe or helm.exe in the checkout that is being judged would run in place of the user's.
    os.environ["NoDefaultCurrentDirectoryInExePath"] = "1"  # noqa: SIM112 - as Windows spells it


def obeys_escape_codes(terminal: TextIO) -> bool:
    """A Windows console does once it is asked to. NUL passes for a terminal there, and refuses."""
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        system, mode = ctypes.windll.kernel32, ctypes.c_ulong()
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(terminal.fileno()))
        is_console = system.GetConsoleMode(handle, ctypes.byref(mode))
        return bool(is_console and system.SetConsoleMode(handle, mode.value | _OBEY_ESCAPE_CODES))
    return True


def kubectl_home() -> Path:
    """Python knows only USERPROFILE on Windows, and the kubeconfig there may be for another cluster."""
    if is_windows():
        get = os.environ.get
        network = get("HOMEDRIVE") and get("HOMEPATH") and os.environ["HOMEDRIVE"] + os.environ["HOMEPATH"]
        for home in filter(None, (get("HOME"), network, get("USERPROFILE"))):
            if Path(home, ".kube", "config").exists():
                return Path(home)
        for home in filter(None, (get("HOME"), get("USERPROFILE"), network)):
            if Path(home).is_dir():
                return Path(home)
    return Path.home()


def moved(path: Path, target: Path) -> Path:
    """Windows refuses while anyone has it or a file within it open, as a virus scanner does for a moment."""
    for pause in _PAUSES if is_windows() else ():
        with suppress(PermissionError):
            return path.replace(target)
        time.sleep(pause)
    return path.replace(target)
