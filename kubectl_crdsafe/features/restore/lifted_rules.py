"""Takes the checks that would refuse what was saved out of a CRD, for as long as that is put back.

A rule on `oldSelf` can forbid a value's return, and an object may have failed a check all along. The write
that lifts them also marks the CRD, so that they return even if this run fails or is killed.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace

from kubectl_crdsafe.core.run import Run, perform, recover
from kubectl_crdsafe.core.steps import Step
from kubectl_crdsafe.crds.apply import ApplyCrd, applying
from kubectl_crdsafe.crds.serving import AwaitCrds
from kubectl_crdsafe.features.restore.objects import RestoreObjects
from kubectl_crdsafe.features.restore.saved import Check, annotated
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.markers import RULES_LIFTED
from kubectl_crdsafe.kube.objects import Each, Json, SchemaPath, format_path
from kubectl_crdsafe.schema.cel.rules import KEYWORD, is_transition
from kubectl_crdsafe.schema.diff import same_spec
from kubectl_crdsafe.schema.hits import Effect
from kubectl_crdsafe.schema.node import Node
from kubectl_crdsafe.schema.replay import Admission
from kubectl_crdsafe.words import counted, some_of

_LIFTABLE = (
    *("required", "enum", "pattern", "format", "multipleOf", "allOf", "anyOf", "oneOf", "not"),
    *(end + bound for end in ("min", "max") for bound in ("imum", "Length", "Items", "Properties")),
)
_LIST_KEYS = "x-kubernetes-list-map-keys"


@frozen
class LiftRules(ApplyCrd):
    """`crd` lacks the rules and is marked, so that one write does both."""

    action = "lift-rules"

    def describe(self) -> str:
        return f"lift the {self.note} of {self.crd.name}"


@perform.register
def _lift(step: LiftRules, run: Run) -> None:
    # Said first, since a run that is killed prints no report.
    lifting = f"Lifting the {step.note} of {step.target}."
    run.console.note(f"{lifting} If this run is killed, run it again to end that.")
    perform.dispatch(ApplyCrd)(step, run)


@frozen
class ReinstateRules(ApplyCrd):
    """Due even if an earlier step fails."""

    action = "reinstate-rules"

    def describe(self) -> str:
        return f"put back the {self.note} of {self.crd.name}"


@recover.register
def _reinstate_regardless(step: ReinstateRules, run: Run) -> None:
    # The live CRD decides, as the reply to the write that lifted them may have been lost.
    begun = run.backups or step.target in run.crds
    if begun and (live := run.cluster.crd(step.target)) and RULES_LIFTED in live.annotations:
        run.crds[live.name] = live
        perform(step, run)
        run.console.note(f"Done all the same: {step.describe()}")


def checks_failed(admission: Admission, manifest: Json) -> frozenset[Check]:
    """An object can outlive a stricter schema, but cannot be created under it."""
    hits = (hit for hit in admission.predict(manifest).hits if hit.effect is Effect.INVALID)
    liftable = (hit for hit in hits if hit.rule or hit.keyword in _LIFTABLE)
    return frozenset(Check(h.version, h.schema_path, h.rule, "" if h.rule else h.keyword) for h in liftable)


def with_rules_lifted(
    steps: Sequence[Step], saved: Mapping[str, Crd], lives: Mapping[str, Crd]
) -> list[Step]:
    in_force = {name: applying(saved[name], live) for name, live in lives.items()}
    result: list[Step] = []
    for step in steps:
        if isinstance(step, ApplyCrd):
            in_force[step.target] = step
        result += _around(step, in_force) if isinstance(step, RestoreObjects) else [step]
    return result


def _around(restore: RestoreObjects, in_force: Mapping[str, ApplyCrd]) -> Iterator[Step]:
    by_crd: dict[str, set[Check]] = defaultdict(set)
    for saved in restore.objects:
        if saved.in_the_way:
            by_crd[saved.kind.resource.qualified_name] |= saved.in_the_way
    lifts, returns = [], []
    for name, rules in sorted(by_crd.items()):
        whole, places = in_force[name], sorted({format_path(rule.path) for rule in rules})
        noun = "immutability rule" if all(is_transition(rule.text) for rule in rules) else "check"
        note = f"{counted(len(rules), noun)} at {some_of(places)}"
        lax = _without_checks(whole.crd, rules)
        marked = replace(lax, manifest=annotated(lax.manifest, RULES_LIFTED, restore.backup.id))
        lifts.append(LiftRules(marked, whole.live, whole.manager, note))
        returns.append(ReinstateRules(whole.crd, whole.live, whole.manager, note))
    wait = [AwaitCrds(tuple(sorted(by_crd)))] if by_crd else []
    yield from (*lifts, *wait, restore, *returns, *wait)


def is_left_lifted(live: Crd, saved: Crd) -> bool:
    """Whether all that it lacks is what a killed restore lifted."""
    return RULES_LIFTED in live.annotations and same_spec(_without_checks(live), _without_checks(saved))


def _without_checks(crd: Crd, rules: Collection[Check] | None = None) -> Crd:
    """The CRD without these checks, or without any that a restore may lift."""
    copy = crd.with_spec(versions=deepcopy(crd.spec["versions"]))
    for version in copy.versions:
        # A CEL rule may need a format or a bound in order to compile.
        keeps_cel = rules is not None and not any(r.keyword and r.version == version for r in rules)
        nodes = list(Node(copy.schema(version)).walk())
        list_keys = {(*n.path, Each.ITEM, key) for n in nodes for key in n.schema.get(_LIST_KEYS, ())}

        def goes(path: SchemaPath, text: str = "", keyword: str = "", version: str = version) -> bool:
            return rules is None or Check(version, path, text, keyword) in rules

        for node in nodes:
            schema, fields = node.schema, {(*node.path, name) for name in node.schema.get("required", ())}
            optional = {path[-1] for path in fields - list_keys if goes(path, keyword="required")}
            kept = {
                KEYWORD: [d for d in schema.get(KEYWORD, ()) if keeps_cel and not goes(node.path, d["rule"])],
                "required": [name for name in schema.get("required", ()) if name not in optional],
            }
            for keyword in (*kept, *(k for k in _LIFTABLE if goes(node.path, keyword=k))):
                schema.pop(keyword, None)
            schema.update((keyword, values) for keyword, values in kept.items() if values)
    return copy
