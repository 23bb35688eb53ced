"""What the objects said about a change. It holds counts and names, never the objects."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto

from kubectl_crdsafe.model.changes import Change
from kubectl_crdsafe.model.findings import MAX_LISTED_OBJECTS, AffectedObject
from kubectl_crdsafe.model.hits import Hit, Undecided
from kubectl_crdsafe.model.objects import ObjectName
from kubectl_crdsafe.model.paths import format_path


class Harm(Enum):
    HURT = auto()
    # Loses only what is under `.status`, null, or equal to the old default.
    EXPENDABLE = auto()
    DEFAULTED = auto()
    # Would be hurt, but the same Helm upgrade mends or removes it.
    REPLACED = auto()


@dataclass
class Tally:
    count: int = 0
    objects: list[AffectedObject] = field(default_factory=list)
    # The first hit of each effect, from which the message is worded.
    samples: dict[str, Hit] = field(default_factory=dict)

    def add(self, name: ObjectName, hit: Hit | None = None, origin: str = "") -> None:
        self.count += 1
        if hit:
            self.samples.setdefault(hit.effect, hit)
        if len(self.objects) < MAX_LISTED_OBJECTS:
            path = format_path(hit.path) if hit else ""
            self.objects.append(AffectedObject(name, path, hit.effect if hit else None, origin))


@dataclass
class Evidence:
    object_count: int = 0
    tallies: defaultdict[tuple[Change, Harm], Tally] = field(default_factory=lambda: defaultdict(Tally))
    # The checks that reach objects and cannot be evaluated.
    undecided: defaultdict[Undecided, Tally] = field(default_factory=lambda: defaultdict(Tally))
    # All checks that cannot be evaluated, whether or not they reach an object.
    unevaluable: tuple[Undecided, ...] = ()
    # How many objects each (version, field manager) has written.
    managers: Counter[tuple[str, str]] = field(default_factory=Counter)
    # Why some objects could not be read. While it is set, an empty tally proves nothing.
    gap: str = ""
    gap_remedy: str = ""

    @property
    def may_have_objects(self) -> bool:
        return bool(self.object_count or self.gap)


@dataclass(frozen=True)
class ManifestCheck:
    """What creating one manifest under the incoming CRD would do."""

    name: ObjectName
    origin: str
    version: str
    # From `--objects`, as against the chart's own render.
    from_files: bool
    served: bool
    # The hits that the old CRD has too, or all of them where there is no old CRD.
    standing: tuple[Hit, ...] = ()
    # A rendered object that the release already holds just so: Helm need not write it.
    settled: bool = False


@dataclass(frozen=True)
class VersionUsers:
    """The other Helm releases whose stored manifests use a version that is going."""

    # By (CRD, version).
    releases: dict[tuple[str, str], list[ObjectName]] = field(default_factory=dict)
    # Why some releases could not be read.
    unreadable: tuple[str, ...] = ()
