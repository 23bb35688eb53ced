"""What is not offered, what is named in its place, and how one cause is counted."""

import pytest

from kubectl_crdsafe.core.report.causes import causes
from tests.support.builders import INTEGER, STRING, crd, obj, version, widget
from tests.support.planning import planned

FREE = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def rooted(name="v1", storage=True, rule=None, **parts):
    root = obj(spec=obj(size=INTEGER), **parts) | (
        {"x-kubernetes-validations": [{"rule": rule}]} if rule else {}
    )
    return version(name, storage=storage, schema={"openAPIV3Schema": root}, subresources={"status": {}})


@pytest.mark.parametrize(
    ("stricter", "advice"),
    [
        ({"status": obj(phase=STRING | {"enum": ["Up"]})}, "kubectl edit --subresource=status"),
        ({"metadata": obj(name=STRING | {"maxLength": 2})}, "under other names"),
        ({"rule": "self.metadata.name == 'default'"}, "first"),
        ({"rule": "self.status.phase == 'Up'"}, "first"),
    ],
)
def test_no_rewrite_is_offered_for_what_no_program_may_change(stricter, advice):
    status = {"status": obj(phase=STRING)}
    old, new = crd(versions=[rooted(**status)]), crd(versions=[rooted(**status | stricter)])

    (block,) = planned(old, new, [widget() | {"status": {"phase": "Down"}}]).blockers

    assert "--rewrite" not in block.remedy
    assert advice in block.remedy


def test_a_rule_at_the_root_that_reads_the_spec_still_gets_a_form():
    new = crd(versions=[rooted(rule="self.spec.size > 5 || self.metadata.name == 'x'")])

    (block,) = planned(crd(versions=[rooted()]), new, [widget()]).blockers

    assert "--rewrite" in block.remedy


def test_no_value_is_offered_a_place_in_the_status():
    said = STRING | {"description": "Where the jar stands now."}
    old, new = crd(versions=[rooted(place=said)]), crd(versions=[rooted(status=obj(place=said))])

    (block,) = planned(old, new, [widget() | {"place": "shelf"}]).blockers

    assert not block.go_on_with
    assert ".status" not in block.remedy


def test_objects_that_do_not_fit_a_new_storage_version_lack_a_converter():
    listed = obj(checks={"type": "array", "items": obj(name=STRING)})
    old = crd(versions=[rooted(status=FREE)])
    new = crd(versions=[rooted(storage=False, status=FREE), rooted("v2", status=listed)])

    plan = planned(old, new, [widget() | {"status": {"checks": {"dry": {"name": "dry"}}}}])

    (block,) = plan.blockers
    assert block.message.endswith("as no conversion webhook converts from v1")
    assert "--rewrite" not in block.remedy
    assert [c.label for c in causes(plan.findings, verbose=False) if c.first.objects] == ["BLOCK"]


def test_no_converter_is_blamed_for_what_the_old_version_refuses_too():
    strict = obj(size=INTEGER | {"minimum": 5})
    new = crd(versions=[version("v1", strict, storage=False), version("v2", strict)])

    blockers = planned(crd(), new, [widget()]).blockers

    assert blockers
    assert not any("conversion" in found.message + found.remedy for found in blockers)


def test_a_field_that_goes_from_several_versions_reads_as_one_finding():
    old = crd(spec=obj(size=INTEGER, note=STRING))
    new = crd(versions=[version("v1", storage=False), version("v2")])

    plan = planned(old, new, [widget(spec={"note": "x"})])

    (cause,) = causes(plan.blockers, verbose=False)
    assert ".spec.note is gone, and 1 object would lose a value (also in v2)" in cause.sentence
    assert len(causes(plan.blockers, verbose=True)) == 2
