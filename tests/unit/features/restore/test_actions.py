"""What a restore says of an object that it overwrites, or cannot bring back."""

from types import SimpleNamespace

import pytest

from kubectl_crdsafe.features.restore import compare
from kubectl_crdsafe.features.restore.findings import object_findings
from kubectl_crdsafe.features.restore.saved import BackupComparison, RestoreOptions, SavedKind
from kubectl_crdsafe.kube.backup import Attempt, BackupFile, Holds
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import ObjectName
from tests.support.builders import crd, widget

CART, EDITED = widget(uid="1"), widget(spec={"size": 2}, uid="1")
GOING = widget(uid="1", deletionTimestamp="2026-01-01T00:00:00Z")


@pytest.mark.parametrize(
    ("saved", "live", "served", "options", "expected"),
    [
        (CART, [EDITED], True, {"overwrite": True}, [("object-overwritten", "warn")]),
        (CART, [CART], True, {"overwrite": True}, []),
        (CART, [GOING], True, {}, [("is-being-deleted", "warn")]),
        (GOING, [], True, {}, [("was-being-deleted", "warn")]),
        (GOING, [], True, {"revive": True}, [("object-restored", "info")]),
        (CART, [], False, {}, [("saved-version-not-served", "block")]),
    ],
)
def test_a_saved_object_against_the_live_one(monkeypatch, saved, live, served, options, expected):
    monkeypatch.setattr(compare, "offsets", lambda *_: {ObjectName.of(saved): 0})
    monkeypatch.setattr(compare, "read_manifest", lambda *_: saved)
    widgets = Crd(crd())
    kind = SavedKind(BackupFile("widgets", Holds.ALL_OBJECTS, widgets.resource("v1"), 1, ""), widgets)
    backup = SimpleNamespace(attempt=Attempt())
    comparison = compare.KindComparison(backup, kind, widgets, RestoreOptions(**options))

    objects = comparison.objects(SimpleNamespace(list=lambda _: iter(live)), served)

    assert [(f.rule.id, f.severity) for f in object_findings(BackupComparison(tuple(objects)))] == expected
