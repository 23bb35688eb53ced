"""Passes Helm's own output on to a CI runner, defused: a chart writes its notes and many of its errors.

It goes through files. A pipe would kill Helm in the middle of a write to the cluster if crdsafe died, and
would keep crdsafe waiting for any daemon that inherited it.
"""

import os
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from kubectl_crdsafe.log_commands import defused

_STDOUT, _STDERR = 1, 2
_POLL_SECONDS = 0.1


def runner_reads_output() -> bool:
    """GitHub Actions or Azure Pipelines. Anywhere else Helm keeps the streams, and its output is exact."""
    return any(os.environ.get(name) for name in ("GITHUB_ACTIONS", "TF_BUILD"))


class Relay(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._sources: dict[int, BinaryIO] = {}

    def streams(self, scratch: Path) -> tuple[BinaryIO, BinaryIO]:
        """The stdout and stderr to give the program."""
        folder = Path(tempfile.mkdtemp(dir=scratch))

        def standing_in_for(descriptor: int) -> BinaryIO:
            path = folder / str(descriptor)
            written = self.enter_context(path.open("ab"))
            self._sources[descriptor] = self.enter_context(path.open("rb"))
            return written

        return standing_in_for(_STDOUT), standing_in_for(_STDERR)

    def wait(self, process: "subprocess.Popen[bytes]") -> int:
        while self._sources:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
            ended = process.returncode is not None
            # Warnings come before the result.
            for descriptor in _STDERR, _STDOUT:
                _pass_on(self._sources[descriptor], descriptor, ended=ended)
            if ended:
                break
        return process.wait()


def _pass_on(source: BinaryIO, descriptor: int, *, ended: bool) -> None:
    """Whole lines only, since a command may arrive in halves."""
    new = source.read()
    end = len(new) if ended else new.rfind(b"\n") + 1
    source.seek(end - len(new), os.SEEK_CUR)
    text = defused(new[:end].decode(errors="surrogateescape"))
    # A reader that has gone must not stop a write to the cluster.
    with suppress(OSError), open(descriptor, "wb", closefd=False) as stream:
        stream.write(text.encode(errors="surrogateescape"))
