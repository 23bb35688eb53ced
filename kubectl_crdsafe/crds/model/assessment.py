"""All that is known about one CRD when its findings and steps are worked out."""

from dataclasses import dataclass, field

from kubectl_crdsafe.core.model.findings import Finding
from kubectl_crdsafe.core.model.plan import Action
from kubectl_crdsafe.crds.decide.rewriter import PlannedRewrite
from kubectl_crdsafe.crds.model.changes import Change, Risk
from kubectl_crdsafe.crds.model.evidence import Evidence, ManifestCheck
from kubectl_crdsafe.crds.model.rollouts import Writers
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import Document


@dataclass(frozen=True)
class Comparison:
    # The source's CRD, with what must survive from the live one.
    desired: Crd
    live: Crd | None
    action: Action
    changes: tuple[Change, ...] = ()
    descriptions_changed: int = 0
    # About the CRD as a whole: its owner, its version, its state.
    findings: tuple[Finding, ...] = ()
    note: str = ""
    # Excluded, and otherwise it would be written.
    withheld: bool = False

    @property
    def name(self) -> str:
        return self.desired.name

    @property
    def writes(self) -> bool:
        return self.action in (Action.CREATE, Action.UPDATE)

    @property
    def retiring(self) -> list[str]:
        """The versions that stop being served."""
        served = self.live.served_versions if self.live and self.writes else []
        return [version for version in served if version not in self.desired.served_versions]

    @property
    def dropped_stored(self) -> list[str]:
        stored = self.live.stored_versions if self.live and self.writes else []
        return [version for version in stored if version not in self.desired.versions]

    @property
    def moves_storage(self) -> bool:
        return bool(self.writes and self.live and self.live.storage_version != self.desired.storage_version)

    @property
    def prefers_untried_version(self) -> bool:
        """Whether clients will default to a version that the webhook has not had to convert to so far."""
        live, desired = self.live, self.desired
        converted = self.writes and desired.conversion_webhook is not None
        return bool(converted and live and desired.preferred_version not in (None, *live.served_versions))

    @property
    def changes_converter(self) -> bool:
        """Whether a webhook starts or stops converting, or moves to another address."""
        return bool(self.writes and self.live and self.live.webhook_address != self.desired.webhook_address)

    @property
    def needs_evidence(self) -> bool:
        reshaped = self.retiring or self.dropped_stored or self.moves_storage or self.changes_converter
        narrowed = self.writes and any(change.needs_evidence for change in self.changes)
        return bool(reshaped) or self.prefers_untried_version or narrowed


@dataclass(frozen=True)
class Assessment:
    comparison: Comparison
    # None where the change cannot matter to objects.
    evidence: Evidence | None = None
    manifests: tuple[ManifestCheck, ...] = ()
    # Why the incoming conversion webhook cannot answer, where it is new and was looked for.
    webhook_absence: str | None = None
    # Under `--rewrite`: the programs, what they are to do if any object needs it, and the mended files.
    programs: tuple[str, ...] = ()
    rewrite: PlannedRewrite | None = None
    mended: tuple[Document, ...] = ()
    # The objects that name an owner at a retiring version, and the kinds in which that could not be seen.
    dependents: tuple[LiveObject, ...] = ()
    unlisted_dependents: tuple[str, ...] = ()
    # What would go with those, and the kinds among them that this account may not patch.
    below_dependents: tuple[LiveObject, ...] = ()
    fixed_dependents: tuple[str, ...] = ()
    # Under `--rewrite`: who writes the objects back, and so would erase the new shape.
    writers: Writers = field(default_factory=Writers)

    @property
    def may_hurt(self) -> bool:
        """Whether the objects must be saved. Of those that cannot be read, only a block says so."""
        if not (self.comparison.needs_evidence and self.evidence):
            return False
        narrows = any(change.risk in (Risk.NARROWS, Risk.OPAQUE) for change in self.comparison.changes)
        return self.evidence.listed or narrows or self.relies_on_webhook

    @property
    def may_have_objects(self) -> bool:
        return bool(self.evidence and self.evidence.may_have_objects)

    @property
    def relies_on_webhook(self) -> bool:
        """Whether existing objects will need a conversion that nobody has seen work."""
        comparison = self.comparison
        desired = comparison.desired
        several = len({*desired.versions, *comparison.dropped_stored}) > 1
        untried = comparison.changes_converter or comparison.moves_storage
        return self.may_have_objects and desired.conversion_webhook is not None and several and untried

    @property
    def conversion_is_unknown(self) -> bool:
        return self.relies_on_webhook or (self.may_have_objects and self.comparison.prefers_untried_version)
