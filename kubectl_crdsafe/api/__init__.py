"""The Python API: the functions, and the types that they return and raise. `kubectl_crdsafe` exports them."""

# ruff: noqa: F401 (the one list of these names is `kubectl_crdsafe.__all__`)
from kubectl_crdsafe.api.verbs import apply, backup, diff, migrate, move, repair, restore, status, unstick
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
