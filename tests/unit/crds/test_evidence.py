"""Which objects are read, how findings word what they show, and what is said where they cannot be read."""

import pytest

from kubectl_crdsafe.core.backup import after_a_backup
from kubectl_crdsafe.core.plan import Heading, Verdict
from kubectl_crdsafe.core.policy import Policy, Waiver
from kubectl_crdsafe.core.report.causes import causes
from kubectl_crdsafe.crds import evidence
from kubectl_crdsafe.crds.harm import Assessment, Blame
from kubectl_crdsafe.crds.replacements import Replacements
from kubectl_crdsafe.errors import ClusterError
from kubectl_crdsafe.kube.objects import Document
from kubectl_crdsafe.releases.source import Source
from kubectl_crdsafe.releases.survey import HelmPart, Survey, crd_plan
from kubectl_crdsafe.schema.transition import Version
from tests.support.builders import INTEGER, STRING, crd, obj, version, widget
from tests.support.planning import compared, planned

WIDE, NARROW = obj(size=INTEGER, note=STRING), obj(size=INTEGER)
WEBHOOK = {"strategy": "Webhook", "webhook": {"clientConfig": {"url": "https://convert.example.com"}}}
NOTED = widget(spec={"size": 100, "note": "x"})


def beside(name, spec, **options):
    return version(name, spec, storage=False, **options)


def with_history(manifest, *stored):
    return {**manifest, "status": {"storedVersions": list(stored)}}


def blocks(plan):
    return [(f.rule.id, f.version, f.path, f.object_count) for f in plan.blockers]


def witness_for(comparison):
    replacements = Replacements(comparison.desired)
    return evidence.EvidenceCollector(comparison, Blame(comparison.changes), replacements, 34)


def plan_of(comparison, collector, policy=None):
    survey = Survey(Source((comparison.desired,)), None, (Assessment(comparison, collector.evidence),), 34)
    return crd_plan(Heading(), survey, policy or Policy(), HelmPart(), migrate=False)


@pytest.fixture
def listed():
    """Plans against objects that each list shows as its version's schema does. None cannot be listed."""

    def plan(old, new, objects, policy=None):
        comparison = compared(old, new)

        def every_object(resource, **_):
            if objects is None:
                raise ClusterError("the list is forbidden")
            return [Version(comparison.live, resource.version).decode(found).value for found in objects]

        collector = witness_for(comparison)
        if comparison.needs_evidence:
            collector.replay_live_objects(every_object, comparison.live, lambda _: None, None)
        return plan_of(comparison, collector, policy)

    return plan


def test_a_new_preferred_version_needs_evidence_and_says_why_it_matters(listed):
    old, new = crd(spec=WIDE), crd(versions=[version("v1", WIDE), beside("v2", NARROW)])

    (hurt,) = listed(old, new, [NOTED]).blockers

    assert hurt.message.startswith("in v2, which kubectl will now write at, .spec.note is gone, and 1 object")
    assert listed(old, new, [widget()]).verdict is Verdict.SAFE
    assert blocks(listed(old, new, None)) == [("field-removed", "v2", ".spec.note", 0)]


def test_a_new_preferred_version_behind_a_webhook_is_unchecked(listed):
    old = crd(spec=WIDE, conversion=WEBHOOK)
    new = crd(versions=[version("v1", WIDE), beside("v2", NARROW)], conversion=WEBHOOK)

    plan = listed(old, new, [NOTED])

    assert (plan.verdict, ["webhook" in gap.reason for gap in plan.unchecked]) == (Verdict.SAFE, [True])


def test_a_webhook_may_not_convert_objects_that_cannot_be_read(listed):
    old = crd(versions=[version("v1", WIDE), beside("v2", NARROW)], conversion=WEBHOOK)
    new = crd(versions=[beside("v1", WIDE), version("v2", NARROW)], conversion=WEBHOOK)

    assert blocks(listed(old, new, None)) == [("conversion-unchecked", "", "", 0)]
    assert listed(old, new, [NOTED]).verdict is Verdict.SAFE


def test_switching_the_webhook_off_is_replayed_where_the_stored_shape_is_known(listed):
    strict = obj(size={**INTEGER, "maximum": 60}, note=STRING)
    old = crd(versions=[version("v1beta1", WIDE), beside("v1alpha1", WIDE, served=False)], conversion=WEBHOOK)
    versions = [version("v1", strict), beside("v1beta1", strict, served=False)]
    new = crd(versions=versions, conversion={"strategy": "None"})
    policy = Policy((Waiver("conversion-disabled"),))

    mixed = listed(with_history(old, "v1alpha1", "v1beta1"), new, [widget()], policy)

    assert blocks(listed(old, new, [NOTED], policy)) == [("bound-tightened", "v1", ".spec.size", 1)]
    assert listed(old, new, [widget()], policy).verdict is Verdict.SAFE
    assert ("bound-tightened", "v1", ".spec.size", 0) in blocks(mixed)
    assert "may be stored as v1alpha1" in mixed.unchecked[0].reason


def test_objects_that_fit_every_version_need_no_webhook(listed):
    old = crd(versions=[version("v1", WIDE), beside("v1beta1", NARROW)], conversion=WEBHOOK)
    new = crd(versions=[version("v1", WIDE), beside("v1beta1", NARROW)], conversion={"strategy": "None"})
    alike = crd(versions=[version("v1", WIDE), beside("v1beta1", WIDE)], conversion=WEBHOOK)
    unconverted = {**alike, "spec": alike["spec"] | {"conversion": {"strategy": "None"}}}

    assert listed(old, new, [widget()]).verdict is Verdict.SAFE
    assert listed(with_history(alike, "v1beta1", "v1"), unconverted, [NOTED]).verdict is Verdict.SAFE
    assert "need it at v1beta1: .spec.note does not fit" in listed(old, new, [NOTED]).blockers[0].message
    assert ("conversion-disabled", "", "", 0) in blocks(listed(old, new, None))


def test_unlike_stored_versions_are_one_finding_whose_cure_is_a_migration(listed):
    strict = obj(size={**INTEGER, "maximum": 60}, note={**STRING, "maxLength": 9})
    old = crd(versions=[version("v1", WIDE), beside("v1beta1", NARROW)], conversion=WEBHOOK)
    new = crd(versions=[version("v1", strict), beside("v1beta1", strict)], conversion={"strategy": "None"})

    (cause,) = listed(with_history(old, "v1beta1", "v1"), new, [widget()]).blockers

    assert cause.rule.id == "conversion-disabled"
    assert cause.run_first == "kubectl crdsafe migrate widgets.example.com"
    assert listed(with_history(old, "v1"), new, [widget()]).verdict is Verdict.SAFE


def test_a_version_with_no_schema_to_fit_needs_its_webhook_unless_that_was_seen_to_do_nothing(listed):
    free = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    new = crd(versions=[version("v1", WIDE), beside("v1beta1", free)], conversion={"strategy": "None"})
    seen, unseen = (
        crd(versions=[version("v1", WIDE), beside("v1beta1", free, served=served)], conversion=WEBHOOK)
        for served in (True, False)
    )

    assert listed(seen, new, [NOTED]).verdict is Verdict.SAFE
    assert blocks(listed(unseen, new, [NOTED])) == [("conversion-disabled", "", "", 0)]


def test_objects_that_were_read_are_saved_though_a_version_is_out_of_sight(listed):
    old, new = (
        crd(versions=[version("v1", WIDE), beside("v0", spec, served=False)], conversion=WEBHOOK)
        for spec in (WIDE, NARROW)
    )
    policy = Policy((Waiver("field-removed"),), saves_everything=False)

    plan = listed(with_history(old, "v0", "v1"), new, [NOTED], policy)

    assert [(f.rule.id, f.waived) for f in plan.findings] == [("field-removed", True)]
    assert after_a_backup(plan.steps, policy)[0].with_objects == {"widgets.example.com"}


def test_a_value_that_only_an_older_stored_version_shows_counts_and_others_count_once(listed):
    old = with_history(crd(versions=[beside("v1", WIDE), version("v2", NARROW)]), "v1", "v2")
    new = crd(versions=[beside("v1", obj(other=STRING)), version("v2", NARROW)])

    assert sorted(blocks(listed(old, new, [NOTED]))) == [
        ("field-removed", "v1", ".spec.note", 1),
        ("field-removed", "v1", ".spec.size", 1),
    ]


def test_every_served_version_is_read_where_the_storage_version_is_not_served(listed):
    served = [beside("v2", NARROW), beside("v3", WIDE), beside("v4", WIDE)]
    old, new = (crd(versions=[version("v1", spec, served=False), *served]) for spec in (WIDE, NARROW))

    assert blocks(listed(old, new, [NOTED])) == [("field-removed", "v1", ".spec.note", 1)]


def test_files_that_stand_for_the_objects_pass_through_the_new_storage_version():
    comparison = compared(crd(spec=WIDE), crd(versions=[beside("v1", WIDE), version("v2", NARROW)]))
    collector = witness_for(comparison)

    collector.replay_files_as_stored([Document(NOTED, "cart.yaml"), Document(widget(), "plain.yaml")])

    (hurt,) = plan_of(comparison, collector).blockers
    assert (hurt.rule.id, hurt.version, [o.origin for o in hurt.objects]) == (
        "field-removed",
        "v2",
        ["cart.yaml"],
    )


def test_an_object_that_loses_a_value_and_so_becomes_invalid_has_both_effects():
    old, new = (crd(spec={**spec, "minProperties": 2}) for spec in (WIDE, NARROW))

    (hurt,) = planned(old, new, [NOTED]).blockers

    assert [(found.path, found.effect) for found in hurt.objects] == [
        (".spec.note", "loses-data"),
        (".spec", "invalid"),
    ]
    assert causes([hurt], verbose=False)[0].sentence == (
        ".spec.note is gone, and 1 object would lose a value and become invalid: default/cart"
    )


def test_versions_are_named_only_where_objects_fare_differently():
    strict = obj(size={**INTEGER, "maximum": 60}, note=STRING)
    old = crd(versions=[version("v1", WIDE), beside("v1beta1", WIDE)])

    def messages(served):
        new = crd(versions=[version("v1", strict), beside("v1beta1", strict, served=served)])
        live = with_history(old, "v1beta1", "v1")
        return [f.message for f in planned(live, new, [NOTED]).findings if f.path == ".spec.size"]

    hurt, spared = messages(served=False)
    (alike,) = set(messages(served=True))

    assert hurt == f"in v1, {alike}"
    assert spared.startswith("in v1beta1, ")
    assert spared.endswith("no object is affected at that version")


def test_where_one_finding_names_its_version_so_does_its_twin():
    new = crd(versions=[beside("v1", NARROW), version("v2", NARROW)])

    messages = [finding.message for finding in planned(crd(spec=WIDE), new, [NOTED]).blockers]

    assert sorted(message.split(",")[0] for message in messages) == ["in v1", "in v2"]


NUMBER = {"type": "number"}
INT32 = {**INTEGER, "format": "int32"}


@pytest.mark.parametrize(
    ("old", "new", "value", "first_minor"),
    [
        (INTEGER, INT32, 2**31, 36),
        (INTEGER, INT32, -(2**31), None),
        (NUMBER, {**NUMBER, "format": "float"}, -3.5e38, 36),
        (NUMBER, {**NUMBER, "format": "float"}, 3.4028235e38, None),
        (NUMBER, {**NUMBER, "format": "int32"}, 2**31, None),
        ({**INT32, "maximum": 9}, {**INT32, "maximum": 2**32 - 1}, 1, 36),
        ({**INTEGER, "maximum": 9}, {**INTEGER, "maximum": 2**32 - 1}, 1, None),
        ({**INTEGER, "minimum": 1}, {**INTEGER, "minimum": 0.5}, 1, 36),
        (STRING, {**STRING, "format": "k8s-short-name"}, "No Name", 35),
    ],
)
def test_a_format_is_enforced_from_the_release_that_checks_it(old, new, value, first_minor):
    for minor in 34, 35, 36:
        plan = planned(crd(spec=obj(a=old)), crd(spec=obj(a=new)), [widget(spec={"a": value})], minor=minor)

        refused = first_minor is not None and minor >= first_minor
        assert blocks(plan) == [("format-changed", "v1", ".spec.a", 1)] * refused
