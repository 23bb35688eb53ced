"""All that is known about one CRD when its findings and steps are worked out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kubectl_crdsafe.crds.compare import Comparison
from kubectl_crdsafe.crds.evidence import Evidence, ManifestCheck
from kubectl_crdsafe.crds.rewriter import PlannedRewrite
from kubectl_crdsafe.crds.rules.changes import Risk
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import Document
from kubectl_crdsafe.kube.workloads import WorkloadName


@dataclass(frozen=True)
class Writers:
    """A controller that writes whole objects back erases every field that its own types lack."""

    # The workloads that Helm replaces and that may be one, each with the labels of its pods.
    replaced: Mapping[WorkloadName, Mapping[str, str]] = field(default_factory=dict)
    # Those that it does not replace, in words.
    staying: tuple[str, ...] = ()
    # Whether the objects themselves show that there is one, and whether one is taken to be running.
    seen: bool = False
    running: bool = False
    gaps: tuple[str, ...] = ()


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
    unpatchable_kinds: tuple[str, ...] = ()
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
