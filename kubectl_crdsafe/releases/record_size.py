"""Whether the revision that Helm is about to store fits in its Secret or ConfigMap.

Helm's dry run stores nothing, so only the real run would find out, after the CRDs had changed. A record is
the release as JSON, gzipped at the best level and then in base64. The server holds either kind to 1 MiB of
that text; the second base64 of a Secret does not count.
"""

import gzip
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import orjson

from kubectl_crdsafe.core.findings import Finding, Severity, rule
from kubectl_crdsafe.kube.objects import CRDS, Json, dig
from kubectl_crdsafe.releases.source import ReleaseTarget, Source

LIMIT = 1 << 20
# Go's deflate is not zlib's, and the real run has other times and generated values.
MARGIN = 0.01
_BEFORE_DOCUMENT = re.compile(r"^(?=---\s)", re.MULTILINE)
_IS_CRD = re.compile(rf"""^\s{{0,2}}"?kind"?: ["']?{CRDS.kind}\b""", re.MULTILINE)
_OWN_FILES = ("files", "templates")

RELEASE_TOO_LARGE = rule(
    "release-too-large",
    Severity.BLOCK,
    "The release's record would pass the 1 MiB that a Secret or ConfigMap holds",
    """Helm would fail after the CRDs had changed. A record holds the chart's own files and templates, the
    values and all that is rendered, but no file of a subchart. It only warns within 1% of the limit, and
    for a release that Helm does not have and that this command does not install. Where Helm is sure
    to fail, it cannot be waived.""",
)


class _Part(NamedTuple):
    """Something that can be taken out of a record."""

    name: str
    without: Json
    how: str


def record_size_findings(source: Source, release: ReleaseTarget | None) -> Iterator[Finding]:
    # A rollback stores a copy of a record that did fit.
    if not (release and release.coming) or source.going_back:
        return
    record = release.coming.record
    if _surely_fits(record) or (size := stored_size(record)) <= LIMIT * (1 - MARGIN):
        return
    is_sure = size > LIMIT * (1 + MARGIN)
    message = (
        f"the record of release {release.name} would take about {_kib(size)}, "
        f"{'and Helm can store only' if is_sure else 'so it may not fit in'} {_kib(LIMIT)}"
    )
    parts = sorted(((stored_size(part.without), part) for part in _parts(record)), key=lambda pair: pair[0])
    large = [f"{part.name} {_kib(size - left)}" for left, part in parts if size - left > size / 10]
    ways = [part.how for left, part in parts if left <= LIMIT * (1 - MARGIN)]
    remedy = "\n".join(ways or ["No one part is enough to take out. Split the chart into several releases."])
    severity = Severity.BLOCK if is_sure and (release.runs_helm or release.record) else Severity.WARN
    message += f": {', '.join(large)}" if large else ""
    judged_by = replace(RELEASE_TOO_LARGE, waivable=not (is_sure and release.runs_helm))
    yield Finding(judged_by, severity, "", message, f"{remedy}\n")


def stored_size(record: Json, level: int = 9) -> int:
    return (len(gzip.compress(_as_go_writes(record), level)) + 2) // 3 * 4


def _surely_fits(record: Json) -> bool:
    """Spares all but the largest releases the slow level, and small ones any packing."""
    return len(orjson.dumps(record)) < LIMIT / 2 or stored_size(record, level=4) < LIMIT * 0.9


def _as_go_writes(record: Json) -> bytes:
    return orjson.dumps(record).replace(b"<", rb"\u003c").replace(b">", rb"\u003e").replace(b"&", rb"\u0026")


def _parts(record: Json) -> Iterator[_Part]:
    chart, documents = record.get("chart") or {}, _BEFORE_DOCUMENT.split(record.get("manifest") or "")
    others = [text for text in documents if not _IS_CRD.search(text)]
    if len(others) < len(documents):
        how = (
            "Save the CRDs with `kubectl crdsafe export CHART` and your values. Then turn them off in the "
            "values, which keeps the live ones, and give that file to --crds."
        )
        yield _Part("the rendered CRDs", record | {"manifest": "".join(others)}, how)
    if files := [file for key in _OWN_FILES for file in chart.get(key) or ()]:
        largest = max(files, key=lambda file: len(file.get("data") or ""))["name"]
        how = (
            "Name the files that the chart does not need in .helmignore. Or make it the dependency of an "
            "empty chart, with your values under its name, since a record holds no file of a subchart."
        )
        bare = record | {"chart": chart | dict.fromkeys(_OWN_FILES)}
        yield _Part(f"the chart's files (the largest is {largest})", bare, how)
    rest: Json = {"manifest": "".join(text for text in documents if _IS_CRD.search(text)), "hooks": None}
    rest |= {"config": None, "chart": chart | {"values": None}}
    how = f"Move the largest objects or values out of release {dig(record, 'name')}, into one of their own."
    yield _Part("the values and the other rendered objects", record | rest, how)


def _kib(size: int) -> str:
    return f"{round(size / 1024):,} KiB"
