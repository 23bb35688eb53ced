"""The keywords of the Python API that say where new CRDs come from."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import orjson

from kubectl_crdsafe.api.call import Options
from kubectl_crdsafe.core.options import listed
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.releases.request import SourceRequest
from kubectl_crdsafe.releases.source import ChartRequest, is_chart

Paths = str | Path | Sequence[str | Path]


class SourceOptions(Options, total=False):
    """The keywords of `diff` and `apply`."""

    files: Paths
    chart: str | Path | None
    release: str | None
    all_releases: bool
    installed_charts: Paths
    version: str | None
    repo: str | None
    plain_http: bool
    values: Mapping[str, Any] | Paths


def source_of_call(
    cleanup: ExitStack, options: SourceOptions, *, has_baseline: bool = False
) -> SourceRequest:
    files, chart = listed(options.get("files", ())), options.get("chart")
    release, everything = options.get("release") or "", options.get("all_releases")
    charts = listed(options.get("installed_charts", ()))
    if everything or charts or (release and not (files or chart)):
        others = (files, chart, has_baseline, *map(options.get, ("values", "version", "repo")))
        if bool(release) == bool(everything) or any(others):
            raise InputError(
                "the installed charts take no other source", "Give release= or all_releases= alone."
            )
        return SourceRequest(release=release, installed=True, installed_charts=charts)
    if not (files or chart):
        raise InputError("no CRDs were named", "Give files=, chart=, release= or all_releases=.")
    if not (chart or has_baseline) and any(map(options.get, ("values", "version", "repo"))):
        raise InputError("values=, version= and repo= are for a chart", "Give chart=, or leave them out.")
    request = _chart(cleanup, str(chart), options.get("version"), options) if chart else None
    return SourceRequest(request, files, options.get("release") or "")


def baseline_of_call(
    cleanup: ExitStack, baseline: str, version: str | None, options: SourceOptions
) -> SourceRequest:
    if is_chart(baseline):
        return SourceRequest(_chart(cleanup, baseline, version, options))
    return SourceRequest(files=(baseline,))


def _chart(cleanup: ExitStack, reference: str, version: str | None, options: SourceOptions) -> ChartRequest:
    values = options.get("values", ())
    if isinstance(values, Mapping):
        # Not on Helm's command line, where any user of the machine could read them.
        path = Path(cleanup.enter_context(TemporaryDirectory(prefix="crdsafe-")), "values.json")
        try:
            path.write_bytes(orjson.dumps(dict(values)))
        except TypeError as error:
            raise InputError(f"cannot use values=: {error}", "Give only what JSON can hold.") from error
        values = path
    flags = tuple(f"--values={path}" for path in listed(values))
    return ChartRequest.located(
        reference, version, options.get("repo"), options.get("plain_http", False), flags
    )
