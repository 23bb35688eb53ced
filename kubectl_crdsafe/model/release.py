"""A Helm release, as Helm stores it."""

from dataclasses import dataclass

from kubectl_crdsafe.model.markers import RELEASE_NAME, RELEASE_NAMESPACE
from kubectl_crdsafe.model.objects import Json, ObjectName, annotations_of, dig


def owning_release(manifest: Json) -> ObjectName | None:
    annotations = annotations_of(manifest)
    if RELEASE_NAME not in annotations:
        return None
    return ObjectName(annotations.get(RELEASE_NAMESPACE, ""), annotations[RELEASE_NAME])


@dataclass(frozen=True)
class Revision:
    """What the labels of a release record say."""

    release: ObjectName
    number: int
    status: str


@dataclass(frozen=True)
class Release:
    """One revision: Helm's own JSON, as it stores it and as `-o json` prints it."""

    record: Json

    @property
    def name(self) -> ObjectName:
        return ObjectName(self.record.get("namespace", ""), self.record["name"])

    @property
    def revision(self) -> int:
        return int(self.record["version"])

    @property
    def manifest(self) -> str:
        return self.record.get("manifest") or ""

    @property
    def hooks(self) -> list[Json]:
        return self.record.get("hooks") or []

    @property
    def server_side(self) -> bool:
        return self.record.get("apply_method") == "ssa"

    @property
    def chart_name(self) -> str:
        return dig(self.record, "chart", "metadata", "name") or ""

    @property
    def chart_version(self) -> str:
        return dig(self.record, "chart", "metadata", "version") or ""
