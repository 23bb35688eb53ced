"""Which copy of an object a continued backup holds."""

import pytest

from kubectl_crdsafe.clients.backups.merge import merged
from kubectl_crdsafe.clients.backups.store import as_found, crd_manifests, manifests, read_index, verify
from kubectl_crdsafe.clients.backups.writer import Content, write_backup
from kubectl_crdsafe.kube.backup import Attempt, ClusterIdentity, Holds
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import CRDS
from tests.support.builders import crd, widget


def found(generation, *objects, version="v1"):
    definition = Crd(crd(metadata={"uid": "c", "generation": generation}))
    return [
        Content(Holds.CRD, definition.name, CRDS, [definition.manifest]),
        Content(Holds.ALL_OBJECTS, definition.name, definition.resource(version), objects),
    ]


def two_tries(root, verb, before, after):
    who = f"kubectl crdsafe {verb}", ClusterIdentity("1", "https://a", "here")
    first = write_backup(root, *who, before)
    retry = write_backup(root, *who, after, Attempt(continues=(first.id,)), lambda b: merged(first, b))
    verify(retry)
    assert read_index(retry.folder) == retry
    return retry


def held(backup):
    return [(file.resource.version, list(manifests(backup, file))) for file in backup.object_files]


@pytest.mark.parametrize(
    ("verb", "generation", "metadata", "later_wins"),
    [
        ("apply", 1, {}, True),
        ("apply", 2, {}, False),
        ("unstick", 1, {}, False),
        ("uninstall", 1, {"uid": "2"}, False),
        ("uninstall", 1, {"deletionTimestamp": "2026-01-01T00:00:00Z"}, False),
        ("uninstall", 1, {"ownerReferences": [{"uid": "o"}]}, False),
    ],
)
def test_the_earliest_copy_wins_unless_only_others_changed_it(
    tmp_path, verb, generation, metadata, later_wins
):
    earlier, later = widget(uid="1"), widget(spec={"size": 2}, **{"uid": "1", **metadata})
    gone, new = widget(name="gone", uid="3"), widget(name="new", uid="4")

    retry = two_tries(tmp_path, verb, found(1, earlier, gone), found(generation, later, new))

    assert held(retry) == [("v1", [later if later_wins else earlier, gone, new])]
    assert crd_manifests(retry)["widgets.example.com"]["metadata"]["generation"] == 1
    assert held(as_found(retry)) == [("v1", [later, new])]


def test_objects_stay_at_the_version_that_they_were_read_at(tmp_path):
    old, moved, new = (
        widget(uid="1"),
        widget(uid="1", version="v2"),
        widget(name="new", uid="2", version="v2"),
    )

    retry = two_tries(tmp_path, "apply", found(1, old), found(2, moved, new, version="v2"))

    assert held(retry) == [("v1", [old]), ("v2", [new])]
