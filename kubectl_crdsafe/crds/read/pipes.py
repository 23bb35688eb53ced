"""Piped values can be read only once, and Helm is run several times."""

import hashlib
import sys
from dataclasses import replace
from pathlib import Path

from kubectl_crdsafe.crds.model.chart import ChartRequest


def buffered(request: ChartRequest, scratch: Path) -> ChartRequest:
    """`request`, with stdin and pipes among its `--flag=value` words replaced by files."""
    return replace(request, render_flags=tuple(buffered_flag(flag, scratch) for flag in request.render_flags))


def buffered_flag(flag: str, scratch: Path) -> str:
    name, _, value = flag.partition("=")
    if name == "--values":
        return f"{name}=" + ",".join(_as_file(path, scratch) for path in value.split(","))
    if name == "--set-file":
        pairs = (pair.rpartition("=") for pair in value.split(","))
        return f"{name}=" + ",".join(key + equals + _as_file(path, scratch) for key, equals, path in pairs)
    return flag


def _as_file(name: str, scratch: Path) -> str:
    stdin = name.strip() in ("-", "/dev/stdin")
    if not (stdin or Path(name).is_fifo() or (name.startswith("/dev/fd/") and Path(name).exists())):
        return name
    copy = scratch / f"piped-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
    if not copy.exists():
        copy.write_bytes(sys.stdin.buffer.read() if stdin else Path(name).read_bytes())
    return copy.as_posix()
