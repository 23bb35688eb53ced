"""Values that etcd still holds, although no read at the storage version shows them.

Only the older version that an object is stored at shows them. A migration erases them, as does any other
write or a move, so they are looked for at that version first.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.core.findings import Finding, Severity, Suggest, Unchecked
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Plan
from kubectl_crdsafe.crds.accounting import overlaps
from kubectl_crdsafe.crds.evidence import Tally, with_objects
from kubectl_crdsafe.crds.migration_rehearsal import MIGRATION_UNCHECKED
from kubectl_crdsafe.crds.replacements import Replacements
from kubectl_crdsafe.crds.rules.fields import FIELD_REMOVED, PRUNING_KEYWORDS
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import Json, ObjectName, SchemaPath, format_path
from kubectl_crdsafe.schema.diff import PRESERVE, Difference, diff_schemas
from kubectl_crdsafe.schema.hits import Effect, Hit
from kubectl_crdsafe.schema.pruning import Stranded
from kubectl_crdsafe.schema.replay import Replay
from kubectl_crdsafe.words import counted, some_of


def with_hidden_values(
    invocation: Invocation, plan: Plan, live: Crd, then: Crd, doing: str, names: Collection[ObjectName] | None
) -> Plan:
    """`then` is the CRD at the time of the write, and `names` the objects, unless it may be any."""
    losses = stranded_losses(invocation.cluster, live, then)
    findings = stranded_findings(then, (loss for loss in losses if names is None or loss[0] in names), doing)
    return plan.adding(invocation.policy, findings)


def stranded_losses(
    cluster: Cluster, live: Crd, migrated: Crd, replacements: Replacements | None = None
) -> Iterator[tuple[ObjectName, Hit]]:
    """`migrated` is the CRD that the objects are rewritten under. What Helm drops anyway is expendable."""
    stranded = Stranded(live)
    for version in stranded.versions:
        as_stored = [{**spec, "storage": name == version} for name, spec in live.versions.items()]
        replay = Replay(live.with_spec(versions=as_stored), migrated)
        for manifest in cluster.list(live.resource(version)):
            if paths := stranded.paths(manifest):
                name, hits = ObjectName.of(manifest), replay.predict(manifest).hits
                dropped = replacements.fixed(manifest, hits, replay) if replacements else []
                for hit in hits:
                    lost = hit.effect is Effect.LOSES_DATA and hit.version == migrated.storage_version
                    if lost and hit.path in paths:
                        yield name, replace(hit, expendable=True) if hit in dropped else hit


def stranded_findings(
    crd: Crd, losses: Iterable[tuple[ObjectName, Hit]], doing: str = "migrating"
) -> Iterator[Finding]:
    by_field: dict[tuple[str, bool], dict[ObjectName, Hit]] = defaultdict(dict)
    for name, hit in losses:
        by_field[format_path(hit.schema_path), hit.expendable].setdefault(name, hit)
    for (path, expendable), hits in by_field.items():
        tally, storage = Tally(), crd.storage_version
        for name, hit in hits.items():
            tally.add(name, hit)
        severity = Severity.WARN if expendable else Severity.BLOCK
        message = f"{path} is not in {storage}, so {doing} erases it from {counted(tally.count, 'object')}"
        remedy = "" if expendable else "Move the value first: the older version still shows it."
        yield with_objects(Finding(FIELD_REMOVED, severity, crd.name, message, remedy, storage, path), tally)


def out_of_sight(live: Crd, migrated: Crd) -> Iterator[Unchecked]:
    """The places that a migration may erase, and that only an unserved stored version could show."""
    if migrated.conversion_webhook is not None or live.conversion_webhook is not None:
        return
    for version in live.stored_versions:
        if version in live.served_versions or version not in live.versions:
            continue
        reason = (
            f"migrating erases any value still stored as {version}; serve {version} to check and save them"
        )
        stored = live.schema(version)
        hidden = _pruned(stored, live.schema(live.readable_version)) if live.readable_version else [()]
        for path in _pruned(stored, migrated.schema(migrated.storage_version)):
            if any(overlaps(path, other) for other in hidden):
                yield Unchecked(live.name, reason, version, format_path(path))


def _pruned(old: Json, new: Json) -> list[SchemaPath]:
    return list(dict.fromkeys(found.path for found in diff_schemas(old, new) if _may_prune(found)))


def _may_prune(found: Difference) -> bool:
    if found.keyword == "type":
        return bool((found.old - found.new) & {"object", "array"})
    if found.keyword == "properties" and found.old is None:
        # A schema for what was kept without one prunes whatever it leaves out.
        new = found.new
        return found.preserved and new.get("type") in ("object", "array") and not new.get(PRESERVE)
    return found.keyword in PRUNING_KEYWORDS and found.old not in (None, False) and not found.preserved


def out_of_sight_findings(live: Crd, gaps: Sequence[Unchecked], suggest: Suggest) -> Iterator[Finding]:
    for position, version in enumerate(live.versions):
        if paths := [gap.path for gap in gaps if gap.version == version]:
            at = f"/spec/versions/{position}"
            patch = [
                {"op": "test", "path": f"{at}/name", "value": version},
                {"op": "replace", "path": f"{at}/served", "value": True},
            ]
            serve = suggest("kubectl", "patch", "crd", live.name, "--type=json", "-p", json.dumps(patch))
            message = (
                f"{version} is not served, so values that only it shows, under {some_of(paths)}, "
                "would be erased without being checked or saved"
            )
            found = Finding(MIGRATION_UNCHECKED, Severity.BLOCK, live.name, message, version=version)
            yield found.fixed_by(f"Serve {version}, then run the same command again", serve)
