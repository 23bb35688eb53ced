"""Other people's objects whose finalizers need a release's controller."""

from dataclasses import dataclass

from kubectl_crdsafe.core.model.controllers import Workload
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import ObjectName


@dataclass(frozen=True)
class LosingController:
    """The objects of one kind that one finalizer holds."""

    finalizer: str
    objects: tuple[LiveObject, ...]
    # None where the only sign is that the release ships their CRD.
    workload: Workload | None
    # The releases that hold some of them, each with the namespace of its records.
    releases: tuple[ObjectName, ...]
