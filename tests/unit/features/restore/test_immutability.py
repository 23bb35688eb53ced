import pytest

from kubectl_crdsafe.features.restore.recovery import rules_in_the_way
from kubectl_crdsafe.schema.node import Node
from tests.support.builders import INTEGER, STRING, obj


@pytest.mark.parametrize(
    ("place", "rule", "lifted"),
    [
        ("spec", {"rule": "self == oldSelf"}, True),
        ("spec", {"rule": "has(self.note) == has(oldSelf.note)"}, True),
        ("spec", {"rule": "self.?note == oldSelf.?note"}, True),
        ("spec", {"rule": "self.size >= oldSelf.size"}, False),
        ("spec", {"rule": "has(self.note)"}, False),
        ("size", {"rule": "self == oldSelf"}, False),
        ("note", {"rule": "self == oldSelf"}, False),
        ("note", {"rule": "oldSelf.hasValue()", "optionalOldSelf": True}, True),
    ],
)
def test_only_rules_that_see_the_value_return_are_lifted(place, rule, lifted):
    spec = obj(size={**INTEGER}, note={**STRING})
    spec["properties"].get(place, spec)["x-kubernetes-validations"] = [rule]
    old, new = {"spec": {"size": 1}}, {"spec": {"size": 1, "note": "a"}}

    found = rules_in_the_way("v1", Node(obj(spec=spec)), old, new)

    assert [each.text for each in found] == [rule["rule"]] * lifted
