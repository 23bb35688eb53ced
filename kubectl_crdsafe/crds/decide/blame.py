"""Traces what happens to an object back to the schema change that causes it."""

from collections import defaultdict
from collections.abc import Iterable

from kubectl_crdsafe.crds.model.changes import Change, Risk
from kubectl_crdsafe.crds.rules.harm import OBJECT_HURT
from kubectl_crdsafe.kube.paths import SchemaPath, format_path
from kubectl_crdsafe.schema.diff import EMBEDDED, PRESERVE
from kubectl_crdsafe.schema.hits import Hit

# Changes whose effects show up under another keyword, or further down.
_FAR_REACHING = (
    "properties",
    "type",
    "items",
    "additionalProperties",
    PRESERVE,
    EMBEDDED,
    "nullable",
    "default",
)


class Blame:
    def __init__(self, changes: Iterable[Change]) -> None:
        self._suspects: defaultdict[str, list[Change]] = defaultdict(list)
        for change in changes:
            if change.keyword and change.risk is not Risk.HARMLESS:
                self._suspects[change.version].append(change)
        self._known: dict[tuple[str, SchemaPath, str, str], Change] = {}

    def __call__(self, hit: Hit) -> Change:
        key = (hit.version, hit.schema_path, hit.keyword, hit.rule)
        if key not in self._known:
            ranked = [(rank, c) for c in self._suspects[hit.version] if (rank := _closeness(c, hit))]
            self._known[key] = max(ranked, key=lambda pair: pair[0])[1] if ranked else _unexplained(hit)
        return self._known[key]


def _closeness(change: Change, hit: Hit) -> tuple[int, int] | None:
    at, depth = change.schema_path, len(change.schema_path)
    if at == hit.schema_path and change.keyword == hit.keyword and change.cel == hit.rule:
        return 3, depth
    if (
        change.keyword == "x-kubernetes-list-type"
        and hit.keyword == "required"
        and hit.schema_path[:-2] == at
    ):
        return 1, depth
    if change.keyword not in _FAR_REACHING:
        return None
    if hit.schema_path[:depth] == at:
        return 2, depth
    # An unchanged CEL rule or combinator can fail because a field below it was pruned or defaulted.
    if at[: len(hit.schema_path)] == hit.schema_path and (not hit.rule or str(at[-1]) in hit.rule):
        return 0, -depth
    return None


def _unexplained(hit: Hit) -> Change:
    path = format_path(hit.schema_path)
    message = f"{hit.version} now treats {path} differently (`{hit.keyword}`)"
    return Change(
        OBJECT_HURT,
        Risk.NARROWS,
        message,
        hit.version,
        path,
        hit.schema_path,
        hit.keyword,
        names_version=True,
    )
