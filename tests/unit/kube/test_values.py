import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubectl_crdsafe.kube.values import ABSENT, missing_values, reverted, same_json

A, B = {"name": "a", "port": 1}, {"name": "b", "port": 2}
NUMBERS = st.integers(1, 4)
ITEMS = st.dictionaries(st.sampled_from(["name", "port", "mode"]), NUMBERS, min_size=1)
SPECS = st.dictionaries(
    st.sampled_from("xy"), NUMBERS | st.lists(NUMBERS, max_size=4) | st.lists(ITEMS, max_size=4)
)


def test_true_is_not_one():
    assert same_json({"a": [1]}, {"a": [1.0]})
    assert not same_json({"a": [1]}, {"a": [True]})


def test_missing_values_are_named_at_their_deepest_place():
    before = {"a": {"b": 1, "c": 2}, "ports": [{"n": 1, "x": 1}], "tags": [1, 2]}
    after = {"a": {"b": 1, "new": 3}, "ports": [{"n": 2, "x": 1}], "tags": [1]}

    assert list(missing_values(before, after)) == [
        (("a", "c"), 2, ABSENT),
        (("ports", 0, "n"), 1, 2),
        (("tags",), [1, 2], [1]),
    ]


@pytest.mark.parametrize(
    ("before", "after", "live", "expected"),
    [
        ({"old": 1}, {"new": 1}, {"new": 1}, {"old": 1}),
        ({"old": 1, "n": 1}, {"new": 1, "n": 1}, {"new": 1, "n": 2}, {"old": 1, "n": 2}),
        ({"old": 1}, {"new": 1}, {"new": 2}, {"old": 1, "new": 2}),
        ({}, {"box": {"a": 1}}, {"box": {"a": 1, "b": 2}}, {"box": {"b": 2}}),
        ({"l": [{"a": 1}]}, {"l": [{"b": 1}]}, {"l": [{"b": 1, "c": 3}]}, {"l": [{"a": 1, "c": 3}]}),
        ({"l": ["x", "y"]}, {"l": ["x", "z"]}, {"l": ["z", "x"]}, {"l": ["y", "x"]}),
        ({"a": 1}, {"a": 2}, {}, {}),
        (["a", "b", "c"], ["b", "c", "d"], ["a", "b", "c", "later"], ["a", "b", "c", "later"]),
        ([A, B], [B, A], [B | {"x": 1}, A], [A, B | {"x": 1}]),
        ([A], [B, A], [B, A | {"x": 1}], [A | {"x": 1}]),
        ([None, "a"], [None], [], []),
    ],
    ids=[
        "whole",
        "beside an edit",
        "an edited result",
        "a new parent",
        "in a list",
        "a reordered list",
        "a removal",
        "a shift that is back already",
        "an edit to an item that moved",
        "an edit in a list that grew",
        "a null item that was removed since",
    ],
)
def test_a_change_is_taken_back_and_edits_stay(before, after, live, expected):
    assert reverted(live, before, after) == expected


@settings(max_examples=500, derandomize=True, deadline=None)
@given(SPECS, SPECS)
def test_a_change_is_taken_back_once_however_often_that_is_asked(before, after):
    assert reverted(after, before, after) == before
    assert reverted(before, before, after) == before


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.lists(ITEMS, min_size=2, max_size=4), st.data())
def test_a_reordered_list_that_is_back_stays_as_it_is_though_it_has_gained_a_default(before, data):
    after, live = data.draw(st.permutations(before)), [item | {"default": 0} for item in before]

    assert reverted(after, before, after) == before
    assert reverted(live, before, after) == live
