"""The quick look must never pass an object that pruning or defaulting would change."""

import random
from collections import Counter

from kubectl_crdsafe.schema.defaulting import apply_defaults
from kubectl_crdsafe.schema.node import Node
from kubectl_crdsafe.schema.pruning import prune
from kubectl_crdsafe.schema.transition import is_settled
from tests.support.builders import STRING, obj

# Few names, so that schemas and values meet. Neither needs to be valid.
NAMES = ("a", "b", "metadata", "kind")
MARKS = ("nullable", "x-kubernetes-preserve-unknown-fields", "x-kubernetes-embedded-resource")


def any_schema(dice, depth):
    schema = {mark: True for mark in MARKS if dice.random() < 0.2}
    if dice.random() < 0.15:
        schema["default"] = any_value(dice, 1)
    if depth:
        if dice.random() < 0.6:
            schema["properties"] = {name: any_schema(dice, depth - 1) for name in dice.sample(NAMES, 3)}
        for keyword in "items", "additionalProperties":
            if dice.random() < 0.35:
                schema[keyword] = any_schema(dice, depth - 1) if dice.random() < 0.9 else True
    return schema


def any_value(dice, depth):
    if depth and dice.random() < 0.5:
        return any_object(dice, depth)
    if depth and dice.random() < 0.5:
        return [any_value(dice, depth - 1) for _ in range(dice.randrange(3))]
    return dice.choice([None, "text", 1, False])


def any_object(dice, depth):
    return {name: any_value(dice, depth - 1) for name in dice.sample(NAMES, dice.randrange(3))}


def test_what_is_settled_is_left_as_it_is():
    dice, verdicts = random.Random(1), Counter()
    for _ in range(2000):
        root = Node(any_schema(dice, 3))
        for manifest in (any_object(dice, 4) for _ in range(20)):
            settled = is_settled(root, manifest)
            verdicts[settled] += 1
            if settled:
                untouched = manifest, []
                assert prune(root, manifest) == apply_defaults(root, manifest) == untouched, root.schema

    assert min(verdicts[True], verdicts[False]) > 5000


def test_an_ordinary_stored_object_is_settled():
    port = obj(name=STRING, protocol={**STRING, "default": "TCP"})
    labels = {"type": "object", "additionalProperties": STRING}
    root = Node(obj(metadata=obj(), spec=obj(ports={"type": "array", "items": port}, labels=labels)))
    spec = {"ports": [{"name": "web", "protocol": "UDP"}], "labels": {"app": "shop"}}
    manifest = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}, "spec": spec}

    assert is_settled(root, manifest)
    del spec["ports"][0]["protocol"]
    assert not is_settled(root, manifest)
