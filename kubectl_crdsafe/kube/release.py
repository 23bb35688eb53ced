"""A Helm release as Helm stores it, and how versions of Helm differ where that matters for CRDs.

Each revision is one record, in a Secret or ConfigMap. Helm knows a live object for a release's own only by
one label and two annotations.
"""

import hashlib
import re
from dataclasses import dataclass
from typing import Self

import orjson

from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.live_object import epoch
from kubectl_crdsafe.kube.markers import MANAGED_BY, RELEASE_NAME, RELEASE_NAMESPACE
from kubectl_crdsafe.kube.objects import Json, ObjectName, annotations_of, dig, labels_of

_LONGEST_NAME = 53


def owning_release(manifest: Json) -> ObjectName | None:
    annotations = annotations_of(manifest)
    if RELEASE_NAME not in annotations:
        return None
    return ObjectName(annotations.get(RELEASE_NAMESPACE, ""), annotations[RELEASE_NAME])


def is_marked_for(manifest: Json, release: ObjectName) -> bool:
    """Whether it has all three of the marks by which Helm knows an object for the release's own."""
    return owning_release(manifest) == release and labels_of(manifest).get(MANAGED_BY) == "Helm"


@frozen
class Revision:
    """What the labels of a release record say."""

    release: ObjectName
    number: int
    status: str
    # Of its record. A new installation uses the same numbers again, and a record can be edited.
    resource_version: str = ""

    @property
    def is_pending(self) -> bool:
        return self.status.startswith("pending-")

    @property
    def is_unfinished(self) -> bool:
        """Whether a run of Helm has begun on it and not ended."""
        return self.is_pending or self.status == "uninstalling"


@frozen
class Release:
    """One revision: Helm's own JSON, as it stores it and as `-o json` prints it."""

    record: Json
    # The namespace of the record, where that was read from the cluster.
    stored_in: str = ""

    @property
    def is_well_formed(self) -> bool:
        """Whether the parts that crdsafe reads have the types that Helm gives them."""

        def all_have(items: object, key: str) -> bool:
            return isinstance(items, list) and all(isinstance(dig(item, key), str) for item in items)

        return (
            all_have([self.record], "name")
            and isinstance(self.record.get("version"), int)
            and all_have([self.record.get("info")], "status")
            and isinstance(self.manifest, str)
            and all_have(self.hooks, "manifest")
            and all_have(dig(self.record, "chart", "files") or [], "name")
        )

    @property
    def name(self) -> ObjectName:
        """As the ownership marks on its objects spell it."""
        return ObjectName(self.record.get("namespace", ""), self.record["name"])

    @property
    def stored_as(self) -> ObjectName:
        """As Helm's command line spells it. Flux may keep the records apart from the objects."""
        return ObjectName(self.stored_in or self.name.namespace, self.name.name)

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
    def values(self) -> Json:
        """Those that the user gave."""
        return self.record.get("config") or {}

    @property
    def description(self) -> str:
        return str(dig(self.record, "info", "description") or "")

    @property
    def is_deployed(self) -> bool:
        return bool(dig(self.record, "info", "status") == "deployed")

    @property
    def deployed_at(self) -> float:
        return self._time_of("last_deployed")

    @property
    def installed(self) -> str:
        """The same for each revision of one installation, whichever Helm has spelled the time."""
        return f"{self._time_of('first_deployed'):.6f}"

    def _time_of(self, event: str) -> float:
        try:
            return epoch(str(dig(self.record, "info", event)))
        except ValueError:
            return 0

    @property
    def rolled_back_to(self) -> int:
        """The revision that it is a copy of, or 0. Helm notes that nowhere but in the description."""
        found = re.fullmatch("Rollback to ([0-9]{1,9})", self.description)
        return int(found[1]) if found else 0

    @property
    def recipe(self) -> str:
        """A digest of its chart version and values, which a dry run shares with the real one."""
        parts = self.chart_name, self.chart_version, self.values
        return hashlib.sha256(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]

    def has_input_of(self, other: "Release") -> bool:
        return all(self.record.get(key) == other.record.get(key) for key in ("chart", "config"))

    @property
    def subcharts(self) -> set[str]:
        """A record keeps no file of a subchart. One that is neither declared nor rendered leaves no trace."""
        declared = dig(self.record, "chart", "metadata", "dependencies") or ()
        rendered = re.findall(f"# Source: {re.escape(self.chart_name)}/charts/([^/]+)/", self.manifest)
        return {*rendered, *(str(dig(each, "name")) for each in declared)}

    @property
    def templates(self) -> set[str]:
        return {str(dig(each, "name")) for each in dig(self.record, "chart", "templates") or ()}

    @property
    def server_side(self) -> bool:
        return self.record.get("apply_method") == "ssa"

    @property
    def chart_name(self) -> str:
        return dig(self.record, "chart", "metadata", "name") or ""

    @property
    def chart_version(self) -> str:
        return dig(self.record, "chart", "metadata", "version") or ""

    @property
    def published_version(self) -> str:
        """Flux adds a generation, a commit or a digest to the version of a chart that it packs again."""
        return self.chart_version.partition("+")[0]


def flux_release_name(own: str, target_namespace: str, given: str) -> str:
    """That of the Helm release which a HelmRelease makes."""
    name = given or (f"{target_namespace}-{own}" if target_namespace else own)
    return (
        name
        if len(name) <= _LONGEST_NAME
        else f"{name[:40]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
    )


def with_commas_escaped(value: str) -> str:
    """A parameter of an Application, as Argo CD gives it to `--set`."""
    return value if value.startswith("{") and value.endswith("}") else re.sub(r"(?<!\\),", r"\\,", value)


def record_name(release: ObjectName, revision: int) -> ObjectName:
    """Of the Secret or ConfigMap that holds a revision."""
    return ObjectName(release.namespace, f"sh.helm.release.v1.{release.name}.v{revision}")


@dataclass(frozen=True, order=True)
class HelmVersion:
    major: int
    minor: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """From what `helm version --short` prints. A build that gives no version is taken for Helm 4.0."""
        found = re.match(r"v?(\d+)\.(\d+)", text)
        return cls(int(found[1]), int(found[2])) if found else cls(4, 0)

    @property
    def post_rendering_unwraps_lists(self) -> bool:
        """Helm 4 hands a post-renderer the items of a `List`, and forgets the annotations of the `List`."""
        return self.major >= 4

    @property
    def hooks_must_be_new(self) -> bool:
        """Helm 3 can only create a hook, so it fails on a hook CRD that exists."""
        return self.major == 3

    @property
    def rollback_refuses_kept_objects(self) -> bool:
        """Helm 3 will not roll back to an object that exists and that the last revision does not list."""
        return self.major == 3

    @property
    def post_renderer_is_plugin(self) -> bool:
        return self.major >= 4

    @property
    def uninstall_checks_ownership(self) -> bool:
        """After 4.2, uninstall leaves an object that does not carry the release's ownership marks."""
        return (self.major, self.minor) > (4, 2)
