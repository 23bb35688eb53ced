"""A chart as the user names it, with its values, made ready for Helm.

Helm is run several times and must get the same input each time, so a remote chart is pulled once, and piped
values are kept in files. This module imports little, so that a render can begin while the rest loads.
"""

import hashlib
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.frozen import frozen


@frozen
class ChartRequest:
    # A folder, an archive, or a reference to pull.
    reference: str
    # Helm's flags that locate it, such as `--version` and `--repo`.
    pull_flags: tuple[str, ...] = ()
    # Helm's flags that shape the render, such as `--values` and `--set`.
    render_flags: tuple[str, ...] = ()
    post_renderer_flags: tuple[str, ...] = ()
    # Of a chart that has been pulled: the request that names it in its repository or registry.
    published: "ChartRequest | None" = None

    @classmethod
    def located(
        cls,
        reference: str,
        version: str | None,
        repo: str | None,
        plain_http: bool,
        render_flags: tuple[str, ...],
    ) -> "ChartRequest":
        """A reference with a slash says where the chart is by itself, so `repo` does not apply to it."""
        flags = {"--version": version, "--repo": None if "/" in reference else repo}
        where = (f"{flag}={value}" for flag, value in flags.items() if value)
        return cls(reference, (*where, *(["--plain-http"] if plain_http else [])), render_flags)


def is_chart(word: str) -> bool:
    """Tells a chart from manifests, where either may be given."""
    path = Path(word)
    if path.exists():
        return (path / "Chart.yaml").exists() or word.endswith((".tgz", ".tar.gz"))
    return word != "-" and not word.startswith((".", "/")) and not word.endswith((".yaml", ".yml", ".json"))


def prepared(helm: Helm, request: ChartRequest) -> ChartRequest:
    """The chart and its values as local files, which give the same result each time Helm reads them."""
    scratch = helm.scratch
    flags = tuple(buffered_flag(flag, scratch) for flag in request.render_flags)
    local = pinned(helm, replace(request, render_flags=flags))
    if any(map(scratch.resolve().is_relative_to, _folders_of(Path(local.reference)))):
        raise InputError(
            f"temporary files go to {scratch.parent}, in the chart {local.reference}, "
            "so Helm would store them in the release, your credentials among them",
            "Set TMPDIR to a folder outside the chart, then run the command again.",
        )
    return local


def _folders_of(chart: Path) -> Iterator[Path]:
    """Its own, and those that it links to, since Helm follows links."""
    folders = [chart.resolve()]
    for folder in folders:
        yield folder
        for parent, names, _ in os.walk(folder):
            for link in filter(Path.is_symlink, (Path(parent, name) for name in names)):
                if not any(map(link.resolve().is_relative_to, folders)):
                    folders.append(link.resolve())


def buffered_flag(flag: str, scratch: Path) -> str:
    """A `--flag=value` word, with stdin and pipes replaced by files."""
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


def pinned(helm: Helm, request: ChartRequest) -> ChartRequest:
    """Pull a remote chart once, so that the plan and the upgrade cannot get different ones."""
    reference = request.reference
    if Path(reference).exists() and not any(flag.startswith("--repo=") for flag in request.pull_flags):
        return request
    if reference.endswith((".yaml", ".yml", ".json")):
        raise InputError(f"{reference}: no such chart", "Check the path. A YAML or JSON file goes after -f.")
    if reference.startswith((".", "/")):
        raise InputError(f"{reference}: no such chart", "Check the path.")
    folder = Path(tempfile.mkdtemp(dir=helm.scratch))
    arguments = ["pull", reference, *request.pull_flags, "--destination", str(folder)]
    helm.output(arguments, f"fetch the chart {reference}")
    archive = next(path for path in folder.iterdir() if path.suffix != ".prov")
    return replace(request, reference=str(archive), pull_flags=(), published=request)


def dry_run_arguments(request: ChartRequest, command: Sequence[str]) -> list[str]:
    """For `command` (`upgrade shop`, say), and without a post-renderer."""
    arguments = [*command, request.reference, *request.pull_flags, *request.render_flags]
    # Ownership and custom resources are judged by the plan, against the CRDs as they will be.
    return [
        *arguments,
        "--dry-run=server",
        "--output=json",
        "--take-ownership",
        "--disable-openapi-validation",
    ]
