"""Upgrade CustomResourceDefinitions without losing data.

The names in `__all__` are the Python API. They are imported when one is first used, since every start of a
plugin passes through this file.
"""

from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = [
    "Action",
    "AffectedObject",
    "ApiError",
    "ClusterError",
    "CrdEntry",
    "CrdStatus",
    "CrdsafeError",
    "Effect",
    "Finding",
    "HelmError",
    "InputError",
    "ObjectName",
    "Outcome",
    "Plan",
    "ReleasePlan",
    "ReleasesPlan",
    "Rule",
    "SavedBackup",
    "Severity",
    "Status",
    "Step",
    "Unchecked",
    "UnreachableError",
    "UnstickOutcome",
    "Verdict",
    "apply",
    "backup",
    "diff",
    "migrate",
    "move",
    "repair",
    "restore",
    "status",
    "unstick",
]

if TYPE_CHECKING:
    from kubectl_crdsafe.api import apply, backup, diff, migrate, move, repair, restore, status, unstick
    from kubectl_crdsafe.core.findings import AffectedObject, Finding, Rule, Severity, Unchecked
    from kubectl_crdsafe.core.plan import Action, CrdEntry, Outcome, Plan, SavedBackup, Verdict
    from kubectl_crdsafe.core.steps import Step
    from kubectl_crdsafe.errors import (
        ApiError,
        ClusterError,
        CrdsafeError,
        HelmError,
        InputError,
        UnreachableError,
    )
    from kubectl_crdsafe.features.audit.state import CrdStatus, Status
    from kubectl_crdsafe.features.gitops.report import ReleasePlan, ReleasesPlan
    from kubectl_crdsafe.features.unstick.decisions import UnstickOutcome
    from kubectl_crdsafe.kube.objects import ObjectName
    from kubectl_crdsafe.schema.hits import Effect
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from kubectl_crdsafe import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
