"""Rehearses a migration's rewrites, since one that stops half way cannot be undone.

Each object gets a dry run. Where the CRD is not yet as it will be, that shows only what admission does, and
the schema engine predicts the rest. The result holds counts and names, never the objects.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from kubectl_crdsafe.clients.cluster import Cluster, paced
from kubectl_crdsafe.core.findings import Finding, Rule, Severity, Suggest, rule
from kubectl_crdsafe.core.steps import Edit, require_permissions
from kubectl_crdsafe.crds.evidence import Tally, with_objects
from kubectl_crdsafe.crds.migrate import MigrateObjects, is_gone
from kubectl_crdsafe.crds.object_writes import admission_findings, rewritten_as_it_is
from kubectl_crdsafe.crds.rules.changes import shown
from kubectl_crdsafe.errors import ApiError, ClusterError, UnreachableError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import Json, ObjectName, SchemaPath, format_path
from kubectl_crdsafe.schema.consequences import Rewriting
from kubectl_crdsafe.schema.diff import same_spec
from kubectl_crdsafe.schema.hits import Hit, Prediction, Undecided
from kubectl_crdsafe.schema.round_trip import RoundTrip
from kubectl_crdsafe.words import counted

_INVALID_FIELD = re.compile(r"([\w.\[\]-]+): (?:Invalid|Required|Unsupported|Duplicate) value")
CANNOT_MIGRATE = rule(
    "cannot-migrate",
    Severity.BLOCK,
    "A CRD's objects cannot be rewritten at its storage version",
    """Migration reads each object and writes it back at the storage version. That version must be served,
    since a write through another one would drop whatever that other schema lacks. A CRD that is being
    deleted is not migrated either: its objects are about to go.""",
    waivable=False,
)


def migration_obstacles(crd: Crd) -> Iterator[Finding]:
    if crd.terminating:
        remedy = "`unstick` shows what holds it."
        yield Finding(CANNOT_MIGRATE, Severity.BLOCK, crd.name, "the CRD is being deleted", remedy)
    elif (storage := crd.storage_version) not in crd.served_versions:
        message = f"the storage version {storage} is not served"
        yield Finding(CANNOT_MIGRATE, Severity.BLOCK, crd.name, message, "Serve it first.", storage)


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


REWRITE_REFUSED = rule(
    "rewrite-refused",
    Severity.BLOCK,
    "The server would refuse to store some objects in a migration or under `--rewrite`",
    """The migration would stop half way, after steps that cannot be undone. An invalid object can often be
    rewritten all the same, but not where it gains a default next to the fault, fails a check at its root, or
    is denied by admission. Waiving the change that makes it invalid does not help.""",
    waivable=False,
)
MIGRATION_UNCHECKED = rule(
    "migration-unchecked",
    Severity.BLOCK,
    "A migration may erase values that cannot be read, or meet a check that cannot be evaluated",
    """A stored version that is not served can hold values that no other version shows. They can be neither
    checked nor saved until it is served again, and the migration erases them. It also blocks where an
    object cannot be tried through the conversion webhook, or is invalid before that has converted it.""",
)


def rehearsal_findings(live: Crd, migrated: Crd, rehearsal: Rehearsal, suggest: Suggest) -> Iterator[Finding]:
    version = migrated.storage_version

    def finding(broken: Rule, tally: Tally, message: str, remedy: str, path: str = "") -> Finding:
        return with_objects(Finding(broken, Severity.BLOCK, live.name, message, remedy, version, path), tally)

    def refusal(tally: Tally) -> str:
        return f"the server would refuse to rewrite {counted(tally.count, 'object')} as {version}"

    for (schema_path, keyword), tally in rehearsal.invalid.items():
        path, first = format_path(schema_path), tally.objects[0].name
        fault = f"{path} is required" if keyword == "required" else f"{path} fails `{keyword}`"
        namespace = ("-n", first.namespace) if first.namespace else ()
        edit = suggest("kubectl", "edit", live.name, first.name, *namespace)
        remedy = (
            f"Correct or delete each object first, starting with: {edit}\n"
            f"If the present CRD has no place for the correction, migrate with a copy of {version} that "
            "lacks this check, correct the objects, and then apply the real one."
        )
        yield finding(REWRITE_REFUSED, tally, f"{refusal(tally)}: {fault}", remedy, path)
    yield from admission_findings(live.name, rehearsal.dropped)
    for words, tally in rehearsal.denied.items():
        remedy = "Lift what refuses them, or correct or delete the objects. Then run the same command again."
        yield finding(REWRITE_REFUSED, tally, f"{refusal(tally)}: {words}", remedy)
    if (tally := rehearsal.invalid_already).count:
        message = (
            f"the migration may stop half way on {counted(tally.count, 'object')} that the server finds "
            f"invalid already, unless the conversion to {version} corrects that"
        )
        yield finding(MIGRATION_UNCHECKED, tally, message, "Correct or delete each object first.")
    for check, tally in rehearsal.undecided.items():
        path = format_path(check.schema_path)
        message = (
            f"the migration may stop half way on {counted(tally.count, 'object')}: "
            f"{shown(check.rule)} at {path} cannot be evaluated ({check.reason})"
        )
        yield finding(MIGRATION_UNCHECKED, tally, message, "Try the migration on a test cluster.", path)


@frozen
class EarlierSteps:
    """What the plan does to the objects before it migrates them."""

    # Gives a live object as a restore leaves it.
    edit: Edit | None = None
    # Whether Helm has run by then. It may bring up a webhook, and it writes or deletes its own objects.
    helm_has_run: bool = False
    helms_objects: Collection[ObjectName] = ()


class Rehearser:
    def __init__(self, cluster: Cluster, step: MigrateObjects, live: Crd, earlier: EarlierSteps) -> None:
        self._cluster, self._step, self._earlier = cluster, step, earlier
        self._found = Rehearsal()
        crd, target = step.crd, step.crd.storage_version
        self._server_decides = validates_alike(live, crd)
        converted = None not in (live.conversion_webhook, crd.conversion_webhook)
        at_target = self._server_decides or (converted and target in live.served_versions)
        self._resource = live.resource(target if at_target else live.readable_version or target)
        # Elsewhere it may be a converter or a schema that drops a value, and the step itself asks again.
        shows_admission = live.conversion_webhook is None and self._resource.version == live.storage_version
        self._trip = RoundTrip(live, self._resource.version) if shows_admission else None
        # No read shows which version an object is stored at, so it must pass from each that it may be.
        older = [version for version in live.stored_versions if version != target and version in crd.versions]
        self._engines: list[Rewriting] = []
        if crd.conversion_webhook is None or not older:
            self._engines = [Rewriting(crd, version, cluster.minor) for version in older or [target]]
        elif at_target:
            self._engines = [Rewriting(crd, None, cluster.minor)]
        self._engines_for_edited = [Rewriting(crd, target, cluster.minor)] if self._engines else []

    def rehearse(self, progress: Callable[[str], None]) -> Rehearsal:
        listed = self._cluster.list(self._resource)
        due = (item for item in listed if ObjectName.of(item) not in self._earlier.helms_objects)
        asks = self._may_write()
        answers = paced(self._dry_run, due, self._step.rate) if asks else ((item, []) for item in due)
        try:
            for count, (manifest, answer) in enumerate(answers, 1):
                progress(f"Rehearsing the migration of {self._step.target}: {counted(count, 'object')}")
                self._judge(manifest, answer, server_decides=asks and self._server_decides)
        except ApiError as error:
            if error.is_outage:
                raise
            self._found.gaps.add(error.problem)
        return self._found

    def _may_write(self) -> bool:
        """A dry run needs the right to write, which `diff` does without."""
        if self._cluster.is_foreseen:
            return False
        try:
            require_permissions(self._cluster, [self._step])
        except UnreachableError:
            raise
        except ClusterError:
            self._found.gaps.add("this account may not dry-run the rewrites, so admission was not asked")
            return False
        return True

    def _dry_run(self, manifest: Json) -> ApiError | list[Hit]:
        """The server's refusal, or else what admission drops."""
        name, dropped = ObjectName.of(manifest), self._trip.dropped if self._trip else lambda *_: []
        try:
            return rewritten_as_it_is(self._cluster, self._resource, manifest, dropped)[1]
        except ApiError as error:
            # The server reports a dead webhook as its own failure.
            if error.is_outage or (error.status >= 500 and "webhook" not in error.message):
                raise ClusterError(error.problem, error.next_step or "Run the same command again.") from error
            return [] if error.status == 409 or is_gone(error, self._resource, name) else error

    def _judge(self, manifest: Json, answer: ApiError | list[Hit], *, server_decides: bool) -> None:
        name, engines = ObjectName.of(manifest), self._engines
        refusal, dropped = (answer, []) if isinstance(answer, ApiError) else (None, answer)
        if self._earlier.edit and (edited := self._earlier.edit.leaves(manifest)) != manifest:
            manifest, engines, refusal, server_decides = edited, self._engines_for_edited, None, False
        elif not self._earlier.helm_has_run:
            for place, hit in {hit.schema_path: hit for hit in dropped}.items():
                self._found.dropped[place].add(name, hit)
        if refusal and not is_by_schema(refusal):
            self._deny(name, refusal)
        elif refusal and server_decides:
            # The engine can name the checks without quoting a value, as the server does.
            prediction = _predict(engines, manifest)
            self._record(name, Prediction(prediction.hits))
            if not prediction.hits:
                fields = sorted(set(_INVALID_FIELD.findall(refusal.message)))
                self._found.denied[f"it finds {', '.join(fields) or 'the content'} invalid"].add(name)
        elif refusal and not engines:
            self._found.invalid_already.add(name)
        if not server_decides:
            self._record(name, _predict(engines, manifest))

    def _deny(self, name: ObjectName, refusal: ApiError) -> None:
        words = refusal.message.removeprefix(f'{self._resource.qualified_name} "{name.name}" is forbidden: ')
        if self._earlier.helm_has_run:
            gap = "the server refuses some rewrites now, which Helm's changes may or may not fix"
            self._found.gaps.add(gap)
        else:
            self._found.denied[words].add(name)

    def _record(self, name: ObjectName, prediction: Prediction) -> None:
        for check, hit in {(hit.schema_path, hit.keyword): hit for hit in prediction.hits[::-1]}.items():
            self._found.invalid[check].add(name, hit)
        for undecided in prediction.undecided:
            self._found.undecided[undecided].add(name)


def _predict(engines: list[Rewriting], manifest: Json) -> Prediction:
    predictions = [engine.predict(manifest) for engine in engines]
    hits = tuple(hit for prediction in predictions for hit in prediction.hits)
    undecided = dict.fromkeys(check for prediction in predictions for check in prediction.undecided)
    return Prediction(hits, tuple(undecided))


def is_by_schema(refusal: ApiError) -> bool:
    """An admission policy answers with 422 too."""
    return refusal.status == 422 and '" is invalid: ' in refusal.message


def validates_alike(live: Crd, migrated: Crd) -> bool:
    """Whether a write at the coming storage version fares today as it will in the migration."""
    involved = sorted({*live.stored_versions, migrated.storage_version})
    if migrated.storage_version not in live.served_versions or not migrated.versions.keys() >= set(involved):
        return False

    def essence(crd: Crd) -> Crd:
        versions = [{**crd.versions[v], "served": True, "storage": False} for v in involved]
        return crd.with_spec(versions=versions)

    return same_spec(essence(live), essence(migrated))
