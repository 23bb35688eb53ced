"""Which versions of a CRD can hurt a stored object."""

import pytest

from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.schema.replay import Replay
from tests.support.builders import INTEGER, STRING, crd, obj, version, widget

FULL, LESS = obj(size=INTEGER, colour=STRING), obj(size=INTEGER)
STRICT = obj(size={**INTEGER, "minimum": 5}, colour=STRING)
WEBHOOK = {"strategy": "Webhook", "webhook": {"clientConfig": {"url": "https://convert.example.com"}}}


def stored(name, spec, **options):
    return version(name, spec, **options)


def served(name, spec):
    return version(name, spec, storage=False)


def retired(name, spec):
    return version(name, spec, storage=False, served=False)


def harm(old, new, *, read_at="v1", history=None, converted=False, **extra):
    live = {
        **crd(versions=old, **({"conversion": WEBHOOK} if converted else {})),
        "status": {"storedVersions": history},
    }
    replay = Replay(Crd(live), Crd(crd(versions=new, **extra)))
    prediction = replay.predict(widget(spec={"size": 1, "colour": "red"}, version=read_at))
    return sorted(f"{hit.version} {hit.effect}" for hit in prediction.hits)


ONE = [stored("v1", FULL)]
SCENARIOS = {
    "a new version shows less": (ONE, [*ONE, served("v2beta1", LESS)], []),
    "a new version asks more": (ONE, [*ONE, served("v2beta1", STRICT)], []),
    "a new preferred version shows less": (ONE, [*ONE, served("v2", LESS)], ["v2 loses-data"]),
    "a new preferred version asks more": (ONE, [*ONE, served("v2", STRICT)], ["v2 invalid"]),
    "a new version is not served": (ONE, [*ONE, retired("v2", LESS)], []),
    "a version is preferred once it is served": (
        [*ONE, retired("v2", LESS)],
        [*ONE, served("v2", LESS)],
        ["v2 loses-data"],
    ),
    "a version is preferred once another is not served": (
        [*ONE, served("v2", LESS), served("v3", FULL)],
        [*ONE, served("v2", LESS), retired("v3", FULL)],
        ["v2 loses-data"],
    ),
    "the preferred version before it showed no more": (
        [*ONE, served("v2", LESS)],
        [*ONE, served("v2", LESS), served("v3", LESS)],
        [],
    ),
    "a version starts to prune as it becomes preferred": (
        [*ONE, served("v2", FULL), served("v3", LESS)],
        [*ONE, served("v2", LESS)],
        ["v2 loses-data"],
    ),
    "a version already pruned": (
        [*ONE, served("v2", LESS)],
        [*ONE, served("v2", {**LESS, "title": "x"})],
        [],
    ),
    "a version already refused": (
        [*ONE, served("v2", STRICT)],
        [*ONE, served("v2", {**STRICT, "title": "x"})],
        [],
    ),
    "a version is retired and emptied": ([*ONE, served("v2", FULL)], [*ONE, retired("v2", obj())], []),
    "a served version starts to prune": (
        [*ONE, served("v2", FULL)],
        [*ONE, served("v2", LESS)],
        ["v2 loses-data"],
    ),
    "a served version starts to refuse": (
        [*ONE, served("v2", FULL)],
        [*ONE, served("v2", STRICT)],
        ["v2 invalid"],
    ),
    "both versions drop the field": (
        [*ONE, served("v2", FULL)],
        [stored("v1", LESS), served("v2", LESS)],
        ["v1 loses-data", "v2 loses-data"],
    ),
    "storage drops what another version requires": (
        [*ONE, served("v2", {**FULL, "required": ["colour"]})],
        [stored("v1", LESS), served("v2", {**FULL, "required": ["colour"]})],
        ["v1 loses-data", "v2 invalid"],
    ),
    "storage moves to an equal version": (ONE, [served("v1", FULL), stored("v2", FULL)], []),
    "storage moves to a version that always pruned": (
        [*ONE, served("v2", LESS)],
        [served("v1", FULL), stored("v2", LESS)],
        ["v2 loses-data"],
    ),
    "storage moves to a version that refuses": (
        ONE,
        [served("v1", FULL), stored("v2", STRICT)],
        ["v2 invalid"],
    ),
    "unserved storage prunes": (
        ONE,
        [served("v1", FULL), stored("v2", LESS, served=False)],
        ["v2 loses-data"],
    ),
    "unserved storage never validates": (ONE, [served("v1", FULL), stored("v2", STRICT, served=False)], []),
    "the old storage prunes on the way out": (
        ONE,
        [retired("v1", LESS), stored("v2", FULL)],
        ["v1 loses-data"],
    ),
    "no version is shared": (ONE, [stored("v2", LESS)], ["v2 loses-data"]),
    "the only served version is new": (
        ONE,
        [stored("v1", FULL, served=False), served("v2", STRICT)],
        ["v2 invalid"],
    ),
}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_without_a_webhook(scenario):
    old, new, expected = SCENARIOS[scenario]

    assert harm(old, new) == expected


@pytest.mark.parametrize(("history", "expected"), [(["v1"], []), (["v0", "v1"], ["v0 loses-data"])])
def test_an_unserved_version_matters_while_etcd_may_hold_it(history, expected):
    assert harm([retired("v0", FULL), *ONE], [retired("v0", LESS), *ONE], history=history) == expected


@pytest.mark.parametrize(("read_at", "expected"), [("v1", []), ("v2", ["v2 loses-data"]), ("v3", [])])
def test_with_a_webhook_only_the_version_that_was_read_is_judged(read_at, expected):
    old = [*ONE, served("v2", FULL), served("v3", FULL)]
    new = [served("v1", FULL), stored("v2", LESS)]

    assert harm(old, new, read_at=read_at, conversion=WEBHOOK) == expected


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ([stored("v1", FULL), retired("v0", LESS)], []),
        ([stored("v1", FULL), served("v0", LESS)], ["v0 loses-data"]),
        ([retired("v1", STRICT), stored("v2", STRICT)], ["v2 invalid"]),
    ],
)
def test_once_the_webhook_is_off_every_version_gets_the_object_as_it_is_stored(new, expected):
    assert harm([*ONE, served("v0", LESS)], new, converted=True) == expected


def test_versions_are_preferred_in_the_order_of_discovery():
    names = ["v10", "v2", "v1", "v11beta2", "v10beta3", "v3beta2", "v3beta1", "v12alpha1", "foo1", "foo10"]

    for best in range(len(names)):
        versions = [served(name, FULL) for name in sorted(names[best:], reverse=best % 2 == 0)]
        assert Crd(crd(versions=versions)).preferred_version == names[best]
