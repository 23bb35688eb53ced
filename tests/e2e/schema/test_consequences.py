"""What crdsafe says will fail for an invalid object is what fails, on a current server and on an old one."""

import copy
from typing import NamedTuple

import pytest

from kubectl_crdsafe.schema.consequences import consequence
from kubectl_crdsafe.schema.hits import Effect
from kubectl_crdsafe.schema.replay import Replay
from tests.support.builders import INTEGER, STRING, crd, obj, version, widget
from tests.support.differential.judge import RULES, unchecked
from tests.support.differential.keyword_table import EMBEDDED, OPEN, array, map_list, set_of
from tests.support.differential.server import Widgets

AGAIN = ", and so will re-creating it"
EVERY = "every write will fail, finalizer removal included"
BUT_STATUS = "every write but to its status will fail, finalizer removal included"
DUPLICATES = "a server-side apply that carries the duplicates will fail"
# The operations that each opening rules out. "edit" changes the place that the phrase names.
FAILING = {
    "edits": {"edit"},
    "a server-side apply": {"apply"},
    "every server-side apply": {"apply", "edit"},
    "every write but": {"finalizer", "elsewhere", "edit", "apply"},
    "every write will": {"finalizer", "elsewhere", "edit", "apply", "status"},
}
PAIR = obj(a=STRING, b=INTEGER)
ONLY_X = {**STRING, "enum": ["x"]}


class Tightening(NamedTuple):
    schema: dict
    value: object
    edited: object
    now: str
    without_ratcheting: str
    old: dict | None = None


def ruled(rule):
    return {**PAIR, RULES: [{"rule": rule}]}


TIGHTENINGS = {
    "enum": Tightening(ONLY_X, "y", "z", f"edits to that value will fail{AGAIN}", BUT_STATUS + AGAIN),
    "required": Tightening(
        {**PAIR, "required": ["a"]},
        {},
        {"b": 2},
        f"edits under .spec.required will fail{AGAIN}",
        BUT_STATUS + AGAIN,
    ),
    "item": Tightening(
        array(ONLY_X), ["y"], ["y", "x"], f"edits to the list .spec.item will fail{AGAIN}", BUT_STATUS + AGAIN
    ),
    "rule": Tightening(
        ruled("has(self.a)"), {}, {"b": 2}, f"edits under .spec.rule will fail{AGAIN}", EVERY + AGAIN
    ),
    "error": Tightening(ruled("self.a == 'x'"), {}, {"b": 2}, EVERY + AGAIN, EVERY + AGAIN),
    "root": Tightening(STRING, "y", "z", EVERY + AGAIN, EVERY + AGAIN),
    "transition": Tightening(ruled("self.b < oldSelf.b"), {"b": 1}, {"b": 2}, EVERY, EVERY),
    "type": Tightening(
        INTEGER,
        "y",
        "z",
        f"every server-side apply will fail until a patch repairs it{AGAIN}",
        BUT_STATUS + AGAIN,
        old=STRING,
    ),
    "key": Tightening(map_list(PAIR, "a"), [{}], [{"b": 2}], BUT_STATUS + AGAIN, BUT_STATUS + AGAIN),
    "embedded": Tightening(
        EMBEDDED, {"kind": "A"}, {"kind": "B"}, BUT_STATUS + AGAIN, BUT_STATUS + AGAIN, old=OPEN
    ),
    "set": Tightening(set_of(STRING), ["a", "a"], ["a", "a", "b"], DUPLICATES + AGAIN, DUPLICATES + AGAIN),
}


def definition(group, fields, rules=()):
    served = version(spec=obj(other=INTEGER, **fields), subresources={"status": {}})
    root = served["schema"]["openAPIV3Schema"]
    root["properties"]["status"] = obj(count=INTEGER)
    root[RULES] = [{"rule": rule} for rule in rules]
    return crd(group, versions=[served])


def refused_operations(widgets, manifest, name, edited):
    def patch(body, subresource="", kind="merge-patch+json"):
        path = f"{widgets.path_of(manifest)}{subresource}?dryRun=All&fieldManager=test"
        return widgets.plane.request("PATCH", path, body, f"application/{kind}")

    applied = copy.deepcopy(manifest)
    applied["spec"]["other"] = 1
    responses = {
        "finalizer": patch({"metadata": {"finalizers": None}}),
        "elsewhere": patch({"spec": {"other": 1}}),
        "edit": patch({"spec": {name: edited}}),
        "status": patch({"status": {"count": 1}}, "/status"),
        "apply": patch(applied, kind="apply-patch+yaml"),
        "recreate": widgets.recreate(manifest),
    }
    return {operation for operation, response in responses.items() if response.status >= 300}


@pytest.mark.parametrize(("server", "minor"), [("plane", 34), ("old_plane", 29)])
def test_the_phrase_names_what_fails(request, group, server, minor):
    widgets = Widgets(request.getfixturevalue(server), group)
    old = widgets.install(
        definition(group, {n: t.old or unchecked(t.schema) for n, t in TIGHTENINGS.items()})
    )
    manifests = {
        name: widget(group, name, {name: tightening.value}, finalizers=["example.com/hold"])
        for name, tightening in TIGHTENINGS.items()
    }
    live = {name: widgets.create(manifest).json() for name, manifest in manifests.items()}
    tightened = {name: tightening.schema for name, tightening in TIGHTENINGS.items()}
    new = widgets.install(definition(group, tightened, ["!has(self.spec.root)"]))

    said, promised, refused = {}, {}, {}
    for name, tightening in TIGHTENINGS.items():
        (hit,) = Replay(old, new).predict(live[name]).hits
        assert hit.effect is Effect.INVALID
        said[name] = consequence(hit, new, minor)
        (failing,) = (operations for opening, operations in FAILING.items() if said[name].startswith(opening))
        promised[name] = failing | ({"recreate"} if said[name].endswith(AGAIN) else set())
        refused[name] = refused_operations(widgets, manifests[name], name, tightening.edited)

    assert refused == promised
    assert said == {name: t.now if minor >= 30 else t.without_ratcheting for name, t in TIGHTENINGS.items()}
