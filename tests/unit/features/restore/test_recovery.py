import pytest

from kubectl_crdsafe.features.restore.recovery import Recovery
from kubectl_crdsafe.features.restore.saved import SavedKind
from kubectl_crdsafe.kube.backup import BackupFile, Holds
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import format_path
from tests.support.builders import INTEGER, STRING, crd, obj, version, widget


def listing(item, **extra):
    return {"type": "array", "items": item, **extra}


OLD_PORT, NEW_PORT = obj(name=STRING, port=INTEGER, note=STRING), obj(name=STRING, port=INTEGER)
OLD = obj(size=INTEGER, legacy=STRING, tuning=obj(a=INTEGER, b=INTEGER), ports=listing(OLD_PORT))
NEW = obj(size=INTEGER, tuning=obj(a=INTEGER), ports=listing(NEW_PORT))


def recover(saved, live, old=OLD, since=None, **live_metadata):
    """The spec afterwards, the paths that came back, and those that found no place."""
    was, since = Crd(crd(spec=old)), [crd(spec=NEW)] if since is None else since
    kind = SavedKind(
        BackupFile("", Holds.ALL_OBJECTS, was.resource("v1"), 1, ""), was, tuple(map(Crd, since))
    )
    found = Recovery(kind).recover(widget(spec=saved, uid="u"), widget(spec=live, uid="u", **live_metadata))
    return found.manifest["spec"], [*map(format_path, found.paths)], [*map(format_path, found.unplaced)]


def test_a_pruned_value_comes_back_and_an_edit_stays():
    assert recover({"size": 1, "legacy": "x"}, {"size": 2}) == (
        {"size": 2, "legacy": "x"},
        [".spec.legacy"],
        [],
    )


@pytest.mark.parametrize(
    ("saved", "live"),
    [
        pytest.param({"size": 1}, {}, id="a field that every schema has was removed"),
        pytest.param({"tuning": {"a": 1, "b": 2}}, {}, id="the pruned value's parent was removed"),
        pytest.param({"legacy": "x"}, {"legacy": "y"}, id="the value was set anew"),
        pytest.param({"legacy": "x"}, {"legacy": "x"}, id="the value is back already"),
    ],
)
def test_an_edit_is_not_taken_for_pruning(saved, live):
    assert recover(saved, live) == (live, [], [])


def test_nothing_was_pruned_if_the_crd_never_changed():
    assert recover({"legacy": "x"}, {}, since=[]) == ({}, [], [])


def test_any_schema_since_the_backup_counts():
    assert recover({"legacy": "x"}, {}, since=[crd(spec=NEW), crd(spec=OLD)])[0] == {"legacy": "x"}


def test_the_storage_version_prunes_too_unless_a_webhook_converts():
    versions = [version("v1", OLD, storage=False), version("v2", NEW)]
    converted = crd(versions=versions, conversion={"strategy": "Webhook"})

    assert recover({"legacy": "x"}, {}, since=[crd(versions=versions)])[0] == {"legacy": "x"}
    assert recover({"legacy": "x"}, {}, since=[converted])[0] == {}


def test_a_field_that_is_gone_but_still_owned_was_pruned():
    owners = [{"fieldsV1": {"f:spec": {"f:legacy": {}}}}]
    spec, _, _ = recover({"legacy": "x", "size": 1}, {}, since=[crd(spec=OLD)], managedFields=owners)
    assert spec == {"legacy": "x"}


def test_the_restored_schemas_default_gives_way_to_the_saved_value():
    old = obj(legacy={**STRING, "default": "auto"})
    assert recover({"legacy": "x"}, {"legacy": "auto"}, old)[0] == {"legacy": "x"}


def test_a_value_emptied_by_a_change_of_type_comes_back():
    since = [crd(spec=obj(tuning=STRING))]
    assert recover({"tuning": {"a": 1}}, {"tuning": {}}, since=since)[0] == {"tuning": {"a": 1}}


def test_a_null_comes_back():
    old, since = obj(size={**INTEGER, "nullable": True}), [crd(spec=obj(size=INTEGER))]
    assert recover({"size": None}, {}, old, since)[0] == {"size": None}


def ports(*items):
    keys = {int: "port", str: "note", bytes: "name"}
    return {"ports": [{keys[type(v)]: v.decode() if type(v) is bytes else v for v in item} for item in items]}


@pytest.mark.parametrize(
    ("saved", "live", "restored"),
    [
        pytest.param([(1, "x"), (2, "y")], [(2,), (1,)], [(2, "y"), (1, "x")], id="moved"),
        pytest.param([(1, "x")], [(0,), (1,)], [(0,), (1, "x")], id="inserted before"),
        pytest.param([(1, "x"), (1, "y")], [(1,), (1,)], [(1, "x"), (1, "y")], id="alike once pruned"),
        pytest.param(
            [(b"a", 1, "x")], [(b"b", 1), (b"a", 5)], [(b"b", 1), (b"a", 5, "x")], id="named and edited"
        ),
        pytest.param([(1, "x")], [(0,), (b"a", 1)], [(0,), (b"a", 1, "x")], id="moved and added to"),
    ],
)
def test_a_value_follows_its_list_item(saved, live, restored):
    spec, _, unplaced = recover(ports(*saved), ports(*live))
    assert (spec, unplaced) == (ports(*restored), [])
    assert recover(ports(*saved), spec) == (spec, [], [])


def test_the_keys_of_a_map_list_identify_its_items():
    old = obj(ports=listing(OLD_PORT, **{"x-kubernetes-list-map-keys": ["port"]}))
    spec, _, _ = recover(ports((b"a", 1, "x")), ports((b"a", 2), (b"b", 1)), old)
    assert spec == ports((b"a", 2), (b"b", 1, "x"))


@pytest.mark.parametrize(
    ("saved", "live", "unplaced"),
    [
        pytest.param([(1, "x")], [(2,)], [0], id="another item has its position"),
        pytest.param([(1, "x"), (1, "y")], [(1,)], [0, 1], id="one of two alike was removed"),
    ],
)
def test_a_value_is_never_given_to_a_doubtful_item(saved, live, unplaced):
    paths = [f".spec.ports[{index}].note" for index in unplaced]
    assert recover(ports(*saved), ports(*live)) == (ports(*live), [], paths)
