import re

import pytest

from kubectl_crdsafe.features.gitops.unknown import has_unknown, masked, stand_in, unknown_paths, without_keys


def test_a_stand_in_is_a_valid_name_that_follows_its_cause():
    assert re.fullmatch("[a-z][a-z0-9]{,20}", stand_in("a"))
    assert stand_in("a") == stand_in("a") != stand_in("b")


@pytest.mark.parametrize("value", [True, False, None, "true", "False", ""])
def test_switches_are_kept(value):
    assert masked({"key": [value]}, "origin") == {"key": [value]}


@pytest.mark.parametrize(
    ("value", "other"),
    [("hunter2", "1.2.3"), ("true story", "1234\n"), (0, 4821), ("7", "12345"), (1.5, 2.0)],
)
def test_any_other_value_is_replaced_and_the_stand_in_tells_only_its_type(value, other):
    assert has_unknown(masked(value, "origin"))
    assert masked({"key": [value]}, "origin") == masked({"key": [other]}, "origin")


def test_unknown_paths_lead_to_each_stand_in():
    values = {"login": {"hosts": [f"www.{stand_in(1)}"], "user": "notknown"}, "port": masked(80, "origin")}
    assert unknown_paths(values) == {("login", "hosts"), ("port",)}


def test_keys_are_taken_out_at_any_depth():
    assert without_keys({"a": 1, "b": [{"a": 2, "c": "a"}]}, {"a"}) == {"b": [{"c": "a"}]}
