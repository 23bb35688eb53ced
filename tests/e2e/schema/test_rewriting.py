"""The objects that the engine says a migration cannot rewrite are those that the server refuses."""

import pytest

from kubectl_crdsafe.schema.consequences import Rewriting
from tests.support.builders import INTEGER, STRING, crd, obj, version, widget
from tests.support.differential.judge import RULES
from tests.support.differential.keyword_table import EMBEDDED, OPEN, array, map_list, set_of
from tests.support.differential.server import Widgets
from tests.support.stored import MERGE

DEFAULTED = {**STRING, "default": "d"}
NEEDY = {**obj(a=STRING, b=INTEGER), "required": ["a"]}
GAINING = {**obj(a=STRING, b=INTEGER, c=DEFAULTED), "required": ["a"]}
LAX = obj(a=STRING, b=INTEGER, c=DEFAULTED)
ONLY_X = {**STRING, "enum": ["x"]}
KEYED = {**obj(k=STRING, a=STRING, c=DEFAULTED), "required": ["k", "a"]}


def ruled(schema, rule):
    return {**schema, RULES: [{"rule": rule}]}


# The schema at the new version, the stored value, and whether a server with ratcheting refuses the rewrite.
CASES = {
    "valid": (GAINING, {"a": "x"}, False),
    "required": (NEEDY, {"b": 1}, False),
    "gains": (GAINING, {"b": 1}, True),
    "set": (GAINING, {"c": "own"}, False),
    "deeper": ({**obj(a=STRING, inner=LAX), "required": ["a"]}, {"inner": {}}, True),
    "beside": (obj(needy=NEEDY, c=DEFAULTED), {"needy": {}}, False),
    "supplied": ({**LAX, "required": ["c"]}, {}, False),
    "pruned": (NEEDY, {"gone": 1}, False),
    "unknown": ({**NEEDY, **OPEN}, {"other": 1}, True),
    "enum": (obj(a=ONLY_X, c=DEFAULTED), {"a": "y"}, False),
    "retyped": (obj(a=INTEGER, c=DEFAULTED), {"a": "y"}, False),
    "atomic": (array(GAINING), [{"c": "own"}, {"a": "x"}], True),
    "still": (array(GAINING), [{"c": "own"}], False),
    "keyed": (map_list(KEYED, "k"), [{"k": "1", "c": "own"}, {"k": "2", "a": "x"}], False),
    "keyless": (map_list(KEYED, "k"), [{"a": "x", "c": "own"}], True),
    "twice": (set_of(STRING), ["a", "a"], False),
    "embedded": (EMBEDDED, {"kind": "A"}, True),
    "rule": (ruled(LAX, "has(self.a)"), {"c": "own"}, False),
    "rulegains": (ruled(LAX, "has(self.a)"), {}, True),
    "error": (ruled(LAX, "self.a == 'x'"), {"c": "own"}, True),
    "frozen": (ruled(LAX, "self == oldSelf"), {}, True),
    "frozenset": (ruled(LAX, "self == oldSelf"), {"c": "own"}, False),
    "frozenpart": (ruled(LAX, "self.a == oldSelf.a"), {"a": "x"}, False),
    "newborn": (obj(c=ruled(DEFAULTED, "self == oldSelf")), {}, False),
}


def definition(group, storage):
    def one(name, fields, status):
        made = version(name, obj(**fields), storage=name == storage, subresources={"status": {}})
        made["schema"]["openAPIV3Schema"]["properties"]["status"] = status
        return made

    anything = {"x-kubernetes-preserve-unknown-fields": True}
    new = one("v2", {name: schema for name, (schema, _, _) in CASES.items()}, GAINING)
    new["schema"]["openAPIV3Schema"]["required"] = ["spec"]
    return crd(group, versions=[one("v1", dict.fromkeys(CASES, anything), OPEN), new])


@pytest.mark.parametrize(("server", "minor"), [("plane", 34), ("old_plane", 29)])
def test_the_engine_refuses_the_rewrites_that_the_server_refuses(request, group, server, minor):
    widgets = Widgets(request.getfixturevalue(server), group)
    widgets.install(definition(group, "v1"))
    manifests = [widget(group, name, {name: value}) for name, (_, value, _) in CASES.items()]
    manifests += [widget(group, "status", {}), widget(group, "root") | {"spec": None}]
    for manifest in manifests:
        assert widgets.create(manifest).status == 201
    widgets.plane.api("PATCH", f"{widgets.path()}/status/status", {"status": {"b": 1}}, MERGE)
    live = widgets.list()
    engine = Rewriting(widgets.install(definition(group, "v2")), "v1", minor)

    predictions = {name: engine.predict(manifest) for name, manifest in live.items()}
    answers = {
        name: widgets.plane.request("PATCH", f"{widgets.path('v2')}/{name}?dryRun=All", {}, MERGE).status
        for name in live
    }

    refused = {name for name, status in answers.items() if status == 422}
    assert set(answers.values()) == {200, 422}
    assert {name for name, prediction in predictions.items() if prediction.hits} == refused
    assert not any(prediction.undecided for prediction in predictions.values())
    if minor >= 30:
        assert refused == {"root", *(name for name, (_, _, is_refused) in CASES.items() if is_refused)}
