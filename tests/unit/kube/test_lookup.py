"""What is looked up is what comparing everything with everything gives."""

import json
from functools import reduce
from itertools import product
from random import Random

from kubectl_crdsafe.kube import values
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.lookup import PathSet
from kubectl_crdsafe.schema.round_trip import RoundTrip
from tests.support import pairwise
from tests.support.builders import crd, obj, widget
from tests.support.pairwise import any_list, any_value, disturbed


def lists(count=1500):
    for seed in range(count):
        dice = Random(seed)
        saved = any_list(dice)
        yield dice, saved, disturbed(dice, disturbed(dice, saved))


def test_items_are_placed():
    for dice, saved, live in lists():
        keys = dice.choice([["name"], ["x", "y"]])
        assert values.places_in(saved, live, keys) == pairwise.places_in(saved, live, keys), (saved, live)


def test_like_items_are_found():
    for _, saved, live in lists():
        expected = [any(pairwise.is_like(item, other) for other in live) for item in saved]
        assert list(values._have_likes(saved, live)) == expected, (saved, live)
        pair = saved[: len(live)], live[: len(saved)]
        assert values._has_moved_items(*pair) == pairwise.has_moved_items(*pair), pair


def test_a_round_trip_loses_the_same_values():
    item = obj(x={"default": "a"}, y={"default": {"x": 1}}, name={"x-kubernetes-int-or-string": True})
    schema = Crd(crd(spec=obj(items={"type": "array", "items": item})))
    ours, plain = RoundTrip(schema, "v1"), pairwise.PairwiseTrip(schema, "v1")
    for _, saved, live in lists():
        pair = widget(spec={"items": saved}), widget(spec={"items": live})
        assert ours.losses(*pair) == plain.losses(*pair), (saved, live)


def test_many_edits_are_one_after_the_other_and_leave_their_arguments_alone():
    for dice, saved, _ in lists():
        paths = (dice.choices([0, 1, "x", "y", "name"], k=dice.randint(0, 2)) for _ in range(8))
        edits = [((dice.randint(0, 2), *p), dice.choice([values.ABSENT, any_value(dice)])) for p in paths]
        arguments = repr((saved, edits))
        expected = reduce(lambda holder, edit: pairwise.with_value(holder, *edit), edits, saved)
        assert json.dumps(values.with_each(saved, edits)) == json.dumps(expected), arguments
        assert repr((saved, edits)) == arguments


def test_paths_above_and_below():
    every = [path for length in range(4) for path in product(["a", 0], repeat=length)]
    for seed in range(100):
        some = Random(seed).sample(every, seed % 4)
        found = PathSet(some)
        for path in every:
            above = any(values.is_below(path, other) for other in some)
            below = any(values.is_below(other, path) for other in some)
            assert (found.has_above(path), found.has_below(path)) == (above, below)
            assert found.touches(path) == (above or below)
