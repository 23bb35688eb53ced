"""Evidence decides the severity, and each hurt object lands on the finding that causes it."""

import pytest

from kubectl_crdsafe.core.backup import after_a_backup
from kubectl_crdsafe.core.findings import Severity
from kubectl_crdsafe.core.plan import Verdict
from kubectl_crdsafe.core.policy import Policy, Waiver
from tests.support.builders import INTEGER, STRING, crd, obj, version, widget
from tests.support.planning import planned

OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
KEYED = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}
COLUMN = {"name": "Size", "type": "integer", "jsonPath": ".spec.size"}
SCALE = {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"}


def ports(item, **extra):
    return obj(ports={"type": "array", "items": item, **extra})


def checked(schema, rule):
    return {**schema, "x-kubernetes-validations": [{"rule": rule}]}


def notable(plan):
    return [
        (f.rule.id, f.severity, f.path, *((found.path, found.effect) for found in f.objects))
        for f in plan.findings
        if f.severity is not Severity.INFO
    ]


@pytest.mark.parametrize(
    ("old", "new", "spec", "expected"),
    [
        (
            ports(obj(name=STRING, n=INTEGER)),
            ports(obj(n=INTEGER)),
            {"ports": [{"n": 1}, {"name": "a"}, {"name": "b"}]},
            ("field-removed", "block", ".spec.ports[*].name", (".spec.ports[1].name", "loses-data")),
        ),
        (obj(a=STRING, b=STRING), obj(b=STRING), {"b": "x"}, ("field-removed", "warn", ".spec.a")),
        (
            obj(a={**STRING, "default": "x"}, b=STRING),
            obj(b=STRING),
            {"a": "x"},
            ("field-removed", "warn", ".spec.a", (".spec.a", "loses-data")),
        ),
        (
            obj(a=OPEN),
            obj(a={"type": "object"}),
            {"a": {"deep": 1}},
            ("unknown-fields-pruned", "block", ".spec.a", (".spec.a.deep", "loses-data")),
        ),
        (
            obj(a=STRING),
            {**obj(a=STRING), "required": ["a"]},
            {},
            ("required-added", "block", ".spec.a", (".spec.a", "invalid")),
        ),
        (
            obj(a=STRING),
            obj(a={**STRING, "default": "x"}),
            {},
            ("default-changed", "warn", ".spec.a", (".spec.a", "gains-default")),
        ),
        (
            obj(a=INTEGER),
            checked(obj(a=INTEGER), "self.a < 5"),
            {"a": 9},
            ("cel-rule-added", "block", ".spec", (".spec", "invalid")),
        ),
        (
            obj(a={**STRING, "maxLength": 1}),
            obj(a={**STRING, "maxLength": 1, "pattern": "^x"}),
            {"a": "xx"},
            ("pattern-changed", "warn", ".spec.a"),
        ),
        (
            obj(a=STRING),
            obj(a={**STRING, "x-kubernetes-future": 1}),
            {},
            ("unknown-change", "block", ".spec.a"),
        ),
        (
            obj(a=STRING),
            obj(a={**STRING, "not": {"enum": ["x"]}}),
            {"a": "x"},
            ("combinator-changed", "block", ".spec.a", (".spec.a", "invalid")),
        ),
        (
            obj(a=OPEN),
            obj(a={**OPEN, **obj(b=INTEGER)}),
            {"a": {"b": "x"}},
            ("field-constrained", "block", ".spec.a.b", (".spec.a.b", "invalid")),
        ),
        (
            obj(a=OPEN),
            obj(a={**OPEN, "x-kubernetes-embedded-resource": True}),
            {"a": {"apiVersion": "v1"}},
            ("embedded-resource-changed", "block", ".spec.a", (".spec.a.kind", "invalid")),
        ),
        (
            obj(a={**STRING, "nullable": True}),
            obj(a=STRING),
            {"a": None},
            ("nullable-removed", "warn", ".spec.a", (".spec.a", "loses-data")),
        ),
        (
            ports({**STRING, "nullable": True}),
            ports(STRING),
            {"ports": [None]},
            ("nullable-removed", "block", ".spec.ports[*]", (".spec.ports[0]", "invalid")),
        ),
    ],
)
def test_one_change_and_one_object(old, new, spec, expected):
    assert notable(planned(crd(spec=old), crd(spec=new), [widget(spec=spec)])) == [expected]


@pytest.mark.parametrize(
    ("feature", "rule", "gained", "lost"),
    [
        ({"deprecated": True}, "version-deprecated", "info", "info"),
        ({"additionalPrinterColumns": [COLUMN]}, "printer-columns-changed", "info", "info"),
        ({"selectableFields": [{"jsonPath": ".spec.size"}]}, "selectable-fields-changed", "info", "warn"),
        ({"subresources": {"status": {}}}, "subresource-changed", "warn", "warn"),
        ({"subresources": {"scale": SCALE}}, "subresource-changed", "info", "warn"),
    ],
)
def test_a_change_beside_the_schema_warns_only_if_clients_may_break(feature, rule, gained, lost):
    without, having = crd(), crd(versions=[version(**feature)])

    for old, new, severity in (without, having, gained), (having, without, lost):
        assert [(f.rule.id, f.severity) for f in planned(old, new, [widget()]).findings] == [(rule, severity)]


def test_a_change_of_scope_blocks_and_cannot_be_waived():
    (found,) = planned(crd(), crd(scope="Cluster")).blockers

    assert (found.rule.id, found.rule.waivable) == ("immutable-field-changed", False)


def test_a_list_that_becomes_keyed_is_one_finding():
    item = {**obj(name=STRING), "required": ["name"]}
    plan = planned(
        crd(spec=ports(item)), crd(spec=ports(item, **KEYED)), [widget(spec={"ports": [{"name": "a"}] * 2})]
    )

    assert [finding.rule.id for finding in plan.blockers] == ["list-type-changed"]


def test_an_unchanged_rule_that_a_new_default_breaks_blames_the_default():
    def schema(b):
        return checked(obj(a=STRING, b=b), "!(has(self.a) && has(self.b))")

    plan = planned(
        crd(spec=schema(STRING)), crd(spec=schema({**STRING, "default": "x"})), [widget(spec={"a": "y"})]
    )

    assert [(finding.rule.id, finding.path) for finding in plan.blockers] == [("default-changed", ".spec.b")]


def test_a_rule_that_cannot_be_evaluated_blocks_only_if_it_reaches_an_object():
    old, new = crd(spec=obj(a=STRING)), crd(spec=obj(a=checked(STRING, "self.fromTheFuture()")))

    reached, missed = (planned(old, new, [widget(spec=spec)]) for spec in ({"a": "x"}, {}))

    assert [finding.rule.id for finding in reached.blockers] == ["check-unevaluated"]
    assert (missed.verdict, [unchecked.path for unchecked in missed.unchecked]) == (Verdict.SAFE, [".spec.a"])


def test_moving_storage_to_a_version_that_lacks_a_field_loses_it():
    wide, narrow = obj(a=STRING, b=STRING), obj(b=STRING)
    old = crd(versions=[version("v1", wide), version("v2", narrow, storage=False)])
    new = crd(versions=[version("v1", wide, storage=False), version("v2", narrow)])

    plan = planned(old, new, [widget(spec={"a": "x"})])

    assert [(f.rule.id, f.version, f.object_count) for f in plan.blockers] == [("field-removed", "v2", 1)]


def test_the_count_is_exact_beyond_the_listed_objects():
    objects = [widget(name=f"w{number}") for number in range(1200)]

    (finding,) = planned(crd(), crd(spec=obj(other=STRING)), objects).blockers

    assert (finding.object_count, len(finding.objects)) == (1200, 1000)


@pytest.mark.parametrize(
    ("policy", "objects", "verdict"),
    [
        (Policy((Waiver("field-removed"),)), [widget()], Verdict.SAFE),
        (Policy((Waiver("field-removed", "widgets.example.com"),)), [widget()], Verdict.SAFE),
        (
            Policy((Waiver("field-removed", "gadgets.example.com"), Waiver("downgrade"))),
            [widget()],
            Verdict.BLOCKED,
        ),
        (Policy(exclude=("widgets.*",)), [widget()], Verdict.UNCHANGED),
        (Policy(), [], Verdict.SAFE),
        (Policy(fail_on=Severity.WARN), [], Verdict.BLOCKED),
        (Policy((Waiver("field-removed"),), fail_on=Severity.WARN), [], Verdict.SAFE),
    ],
)
def test_policy(policy, objects, verdict):
    assert planned(crd(), crd(spec=obj(other=STRING)), objects, policy=policy).verdict is verdict


def test_a_removed_stored_version_yields_to_migration_but_not_to_a_waiver():
    old, new = crd(), crd(versions=[version("v2")])

    waived = planned(old, new, [widget()], policy=Policy((Waiver("stored-version-removed"),)))
    migrated = planned(old, new, [widget()], migrate=True)

    assert ([finding.rule.id for finding in waived.blockers], waived.steps) == (
        ["stored-version-removed"],
        (),
    )
    actions = [step.action for step in migrated.steps]
    assert actions == ["apply-crd", "wait", "migrate", "apply-crd", "wait", "mend-managed-fields"]
    assert after_a_backup(migrated.steps, Policy())[0].with_objects == {"widgets.example.com"}
    assert (migrated.steps[0].crd.served_versions, migrated.steps[0].crd.storage_version) == (
        ["v2", "v1"],
        "v2",
    )


def test_a_migration_warns_that_it_cannot_be_undone():
    plan = planned(crd(), crd(versions=[version("v2")]), [widget()], migrate=True)

    assert ("migration-planned", "warn", "") in notable(plan)


@pytest.mark.parametrize(("objects", "expected"), [([widget()], ["no-version-served"]), ([], [])])
def test_serving_no_version_blocks_only_if_there_are_objects(objects, expected):
    plan = planned(crd(), crd(versions=[version(served=False)]), objects)

    assert [finding.rule.id for finding in plan.blockers] == expected


def test_harm_at_a_version_that_did_not_change_is_still_reported():
    demanding = version("v2", {**obj(a=STRING), "required": ["a"]}, storage=False)
    old, new = (crd(versions=[version("v1", spec), demanding]) for spec in (obj(a=STRING), obj(b=STRING)))

    plan = planned(old, new, [widget(spec={"a": "x"})])

    assert [(f.rule.id, f.version) for f in plan.blockers] == [("field-removed", "v1"), ("object-hurt", "v2")]
