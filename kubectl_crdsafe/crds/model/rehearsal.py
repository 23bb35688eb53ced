"""What rehearsing a migration's rewrites showed. It holds counts and names, never the objects."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from kubectl_crdsafe.core.model.policy import Policy
from kubectl_crdsafe.core.model.scope import Scope
from kubectl_crdsafe.core.model.steps import CrdStep, Permission
from kubectl_crdsafe.crds.model.evidence import Tally
from kubectl_crdsafe.kube.objects import ObjectName
from kubectl_crdsafe.kube.paths import SchemaPath
from kubectl_crdsafe.schema.hits import Hit, Undecided


@dataclass
class Rehearsal:
    # The objects that the storage version's schema refuses, by the place and keyword of the check.
    invalid: defaultdict[tuple[SchemaPath, str], Tally] = field(default_factory=lambda: defaultdict(Tally))
    # Those that the server refuses for another reason, by its words.
    denied: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    undecided: defaultdict[Undecided, Tally] = field(default_factory=lambda: defaultdict(Tally))
    # Those that it finds invalid today, where only a webhook knows their shape at the storage version.
    invalid_already: Tally = field(default_factory=Tally)
    # Those that admission takes a value from, by its place.
    dropped: defaultdict[SchemaPath, Tally] = field(default_factory=lambda: defaultdict(Tally))
    # Why the rehearsal is incomplete.
    gaps: set[str] = field(default_factory=set)


@dataclass
class RoundTrips:
    """What became of the objects on their way through the conversion webhook and back."""

    # By the version that they set out from, and the place that they lost a value at.
    lost: defaultdict[tuple[str, SchemaPath], Tally] = field(default_factory=lambda: defaultdict(Tally))
    # By version, those for which the server refused the dry run.
    untried: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    # By version, why its objects could not be gone through.
    gaps: dict[str, str] = field(default_factory=dict)

    def note_losses(self, name: ObjectName, hits: Sequence[Hit]) -> None:
        for place, hit in {hit.schema_path: hit for hit in reversed(hits)}.items():
            self.lost[hit.version, place].add(name, hit)


@dataclass(frozen=True)
class RehearseConversion(CrdStep):
    """Stop if the webhook drops values on the way to the storage version of `crd`, which is live by now."""

    action = "rehearse-conversion"
    may_edit = False
    # The versions that etcd may hold objects at. One that is not served is served for the while.
    versions: tuple[str, ...]
    policy: Policy
    # Whether a migration follows, so that what cannot be tried must stop it too.
    migrates: bool
    # The storage version to go back to, where this plan has switched it.
    stored_before: str = ""

    def describe(self) -> str:
        trial = f"check that the conversion webhook of {self.crd.name} loses no value"
        return trial + (self.stored_before and f", and go back to storing {self.stored_before} if it does")

    @property
    def scope(self) -> Scope:
        return Scope((self.target,), (self.target,))

    @property
    def permissions(self) -> tuple[Permission, ...]:
        writes = self.stored_before or set(self.versions) - set(self.crd.served_versions)
        return super().permissions if writes else ()
