import itertools
from types import SimpleNamespace

import pytest

from kubectl_crdsafe.clients import cluster
from kubectl_crdsafe.crds.managed_fields import handed_back, relabelled
from kubectl_crdsafe.features.restore.saved import with_owners


def entry(manager, *fields, version="g/v1", operation="Update"):
    owned = {"f:spec": {f"f:{name}": {} for name in fields}}
    return {"manager": manager, "operation": operation, "apiVersion": version, "fieldsV1": owned}


def test_writes_take_turns_at_the_rate(monkeypatch):
    pauses = []
    monkeypatch.setattr(cluster, "time", SimpleNamespace(monotonic=lambda: 100.0, sleep=pauses.append))

    assert list(cluster.paced(str, range(250), rate=50)) == [(n, str(n)) for n in range(250)]
    assert sorted(pauses) == pytest.approx([n / 50 for n in range(250)])


def test_an_endless_stream_is_taken_a_batch_at_a_time():
    assert next(cluster.paced(str, itertools.count(), rate=1e9)) == (0, "0")


def test_entries_that_become_duplicates_are_merged_and_a_version_that_stays_is_left():
    entries = [entry("a", "x"), entry("a", "y", version="g/v2"), entry("b", "z", version="g/v3")]
    assert relabelled(entries, "g/v2", {"g/v2", "g/v3"}) == [entry("a", "x", "y", version="g/v2"), entries[2]]


def test_only_what_the_restore_wrote_goes_back_to_its_earlier_owner():
    live = [entry("editor", "size"), entry("crdsafe", "legacy")]
    saved = [entry("helm", "size", "legacy", operation="Apply"), entry("bystander", "other")]
    assert handed_back(live, saved) == [entry("editor", "size"), entry("helm", "legacy", operation="Apply")]


def test_a_controller_that_adopted_the_object_meanwhile_keeps_it():
    old, new = ({"apiVersion": "g/v1", "kind": "K", "name": name, "controller": True} for name in "ab")
    assert with_owners([new], [old]) == [new]
    assert with_owners([{**old, "uid": "1"}], [{**old, "uid": "2"}]) == [{**old, "uid": "2"}]
