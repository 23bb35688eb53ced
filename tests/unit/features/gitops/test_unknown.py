import re

import pytest

from kubectl_crdsafe.features.gitops.unknown import has_unknown, masked, stand_in, unknown_keys, without_keys


def test_a_stand_in_is_a_valid_name_that_follows_its_cause():
    assert re.fullmatch("[a-z][a-z0-9]{,20}", stand_in("a"))
    assert stand_in("a") == stand_in("a") != stand_in("b")


@pytest.mark.parametrize("value", [True, False, None, 0, 9999, "true", "False", "8080", ""])
def test_switches_and_short_numbers_are_kept(value):
    assert masked({"key": [value]}, "origin") == {"key": [value]}


@pytest.mark.parametrize("value", ["a", "hunter2", 10000, "12345", 1.5, "true story", "1234\n"])
def test_any_other_value_is_replaced_and_the_stand_in_tells_nothing_of_it(value):
    assert has_unknown(masked(value, "origin"))
    assert masked({"key": [value]}, "origin") == masked({"key": ["another"]}, "origin")


def test_what_is_public_in_the_same_place_is_kept():
    public = {"image": {"tag": "stable", "name": "shop"}}
    found = masked({"image": {"tag": "stable", "name": "own"}, "tag": "stable"}, "origin", public)
    assert found["image"]["tag"] == "stable"
    assert has_unknown(found["image"]["name"])
    assert has_unknown(found["tag"])


def test_unknown_keys_are_the_nearest_above_each_stand_in():
    values = {"login": {"hosts": [f"www.{stand_in(1)}"], "user": "notknown"}, "token": stand_in(2)}
    assert unknown_keys(values) == {"hosts", "token"}


def test_keys_are_taken_out_at_any_depth():
    assert without_keys({"a": 1, "b": [{"a": 2, "c": "a"}]}, {"a"}) == {"b": [{"c": "a"}]}
