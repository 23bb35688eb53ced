import json
import os
import shutil
import stat
import tempfile
import tracemalloc
from dataclasses import replace
from datetime import UTC
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubectl_crdsafe.clients.backups.store import (
    DamagedBackupError,
    backup_root,
    choose,
    decode_index,
    encode_index,
    file_path,
    offsets,
    read_index,
    read_listing,
    read_manifest,
    saved_crds,
    verify,
)
from kubectl_crdsafe.clients.backups.writer import Content, write_backup
from kubectl_crdsafe.errors import ClusterError, InputError
from kubectl_crdsafe.kube.backup import Backup, BackupFile, ClusterIdentity, Holds
from kubectl_crdsafe.kube.objects import SECRETS, ObjectName, Resource

FORMAT_1 = next(Path(__file__).with_name("format-1").iterdir())
HERE, THERE = ClusterIdentity("1", "https://a", "here"), ClusterIdentity("2", "https://a", "there")
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)

NAMES = st.text() | st.lists(st.sampled_from(["..", "/", "\\", ".", "a" * 300, "\0", "C:", "~"])).map("".join)
FILES = st.builds(
    BackupFile,
    path=st.builds(file_path, st.sampled_from(Holds), st.integers(1, 10**6), NAMES),
    resource=st.builds(Resource, st.text(), st.text(), st.text(), st.text(), st.booleans()),
    count=st.integers(0, 2**53),
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | NAMES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


def secret(name, **more):
    return {"metadata": {"name": name, "namespace": "shop", "uid": "u"}, **more}


def save(root, manifests=(), *, label="secrets", command="kubectl crdsafe apply", cluster=HERE):
    return write_backup(root, command, cluster, [Content(Holds.SOME_OBJECTS, label, SECRETS, manifests)])


def manifests_of(backup, file):
    return [read_manifest(backup, file, offset) for offset in offsets(backup, file).values()]


def test_a_backup_of_format_1_opens_whole():
    backup = read_index(FORMAT_1)
    verify(backup)

    assert (backup.command, backup.cluster.context) == ("kubectl crdsafe apply", "example")
    assert saved_crds(backup)["widgets.example.com"].storage_version == "v1"
    widgets, secrets = backup.object_files
    assert (widgets.holds, secrets.holds, secrets.resource) == (
        Holds.ALL_OBJECTS,
        Holds.SOME_OBJECTS,
        SECRETS,
    )
    assert [(ObjectName.of(m), m["spec"], m["status"]) for m in manifests_of(backup, widgets)] == [
        (ObjectName("shop", "cart"), {"size": 1}, {"phase": "Ready"}),
        (ObjectName("shop", "search"), {"size": 2}, {"phase": "Ready"}),
    ]
    assert [manifest["data"] for manifest in manifests_of(backup, secrets)] == [{"greeting": "aGVsbG8="}]


@seeded
@given(
    st.datetimes(timezones=st.just(UTC)), st.text(), st.builds(ClusterIdentity), st.lists(FILES, max_size=3)
)
def test_any_index_reads_back_the_same(created, command, cluster, files):
    backup = Backup(Path("any"), created, command, cluster, tuple(files))
    assert decode_index(backup.folder, encode_index(backup)) == backup


@settings(seeded, max_examples=200)
@given(st.data(), JSON)
def test_an_edited_index_is_refused_or_still_names_only_its_own_files(data, value):
    index = json.loads((FORMAT_1 / "index.json").read_text())
    part = data.draw(st.sampled_from([index, index["cluster"], index["files"][0]]))
    part[data.draw(st.sampled_from(sorted(part)))] = value
    try:
        backup = decode_index(FORMAT_1, json.dumps(index).encode())
    except InputError:
        return
    assert all((FORMAT_1 / file.path).resolve().parents[1] == FORMAT_1.resolve() for file in backup.files)


@pytest.mark.parametrize("path", ["../x.json", "/crds/1-x.json", "crds/../../1-x.json", "crds/1-x.json\n"])
def test_an_index_cannot_name_a_file_elsewhere(path):
    backup = read_index(FORMAT_1)
    with pytest.raises(DamagedBackupError, match="is not a file of a backup"):
        decode_index(FORMAT_1, encode_index(replace(backup, files=(replace(backup.files[0], path=path),))))


@settings(seeded, max_examples=30)
@given(NAMES, NAMES)
def test_names_never_become_paths_outside_the_folder(label, name):
    with tempfile.TemporaryDirectory() as outer:
        backup = save(Path(outer) / "a" / "b", [secret(name)], label=label)
        [file] = read_index(backup.folder).files

        written = {path for path in Path(outer).rglob("*") if path.is_file()}
        assert written == {backup.folder / part for part in ("index.json", "index.json.sha256", file.path)}
        assert manifests_of(backup, file) == [secret(name)]


@settings(seeded, max_examples=30)
@given(st.data())
def test_one_changed_bit_anywhere_is_refused(data):
    with tempfile.TemporaryDirectory() as outer:
        copy = Path(shutil.copytree(FORMAT_1, Path(outer) / FORMAT_1.name))
        victim = data.draw(st.sampled_from(sorted(copy.rglob("*.json"))))
        damaged = bytearray(victim.read_bytes())
        damaged[data.draw(st.integers(0, len(damaged) - 1))] ^= 1
        victim.write_bytes(damaged)
        with pytest.raises(InputError):
            verify(read_index(copy))


def test_a_newer_format_asks_for_a_newer_release():
    with pytest.raises(InputError, match="has format 2") as refusal:
        decode_index(FORMAT_1, b'{"format": 2}')
    assert "newer release" in refusal.value.next_step


def test_only_the_owner_can_read_it_whatever_the_umask(tmp_path):
    before = os.umask(0)
    try:
        save(tmp_path / "backups", [secret("a")])
    finally:
        os.umask(before)
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in tmp_path.rglob("*")}
    assert modes == {(True, 0o700), (False, 0o600)}


def test_it_appears_whole_or_not_at_all(tmp_path):
    def failing():
        yield secret("a")
        assert read_listing(tmp_path) == replace(read_listing(tmp_path), backups=(), unreadable={})
        raise ClusterError("the list broke off")

    with pytest.raises(ClusterError):
        save(tmp_path, failing())
    assert not list(tmp_path.iterdir())


def test_only_a_long_abandoned_draft_is_cleared(tmp_path):
    drafts = [tmp_path / f".crdsafe-unfinished-{age}" for age in ("old", "new")]
    for draft in drafts:
        draft.mkdir()
    os.utime(drafts[0], (0, 0))
    save(tmp_path)
    assert [draft.exists() for draft in drafts] == [False, True]


def test_objects_stream_through(tmp_path):
    tracemalloc.start()
    try:
        backup = save(tmp_path, (secret(str(n), data="x" * 4000) for n in range(2000)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (backup.folder / backup.files[0].path).stat().st_size / 10


def test_an_object_nested_hundreds_deep_is_saved(tmp_path):
    deep = secret("a", spec=json.loads("[" * 400 + "]" * 400))
    backup = save(tmp_path, [deep])
    assert manifests_of(backup, backup.files[0]) == [deep]


def test_latest_is_this_clusters_newest_that_no_restore_took(tmp_path):
    save(tmp_path)
    wanted = save(tmp_path)
    save(tmp_path, cluster=THERE)
    save(tmp_path, command="helm crdsafe restore")

    assert choose(read_listing(tmp_path), "latest", HERE) == wanted
    with pytest.raises(InputError, match="no backup of this cluster"):
        choose(read_listing(tmp_path), "latest", ClusterIdentity("3", "https://a", "rebuilt"))


def test_an_archive_beside_a_backup_is_not_a_damaged_backup(tmp_path):
    backup = save(tmp_path)
    shutil.make_archive(str(backup.folder), "gztar", backup.folder)
    listing = read_listing(tmp_path)
    assert (choose(listing, "latest", HERE), listing.unreadable) == (backup, {})


def test_an_older_backup_does_not_stand_in_for_a_damaged_latest(tmp_path):
    save(tmp_path)
    (save(tmp_path).folder / "index.json").unlink()
    with pytest.raises(DamagedBackupError):
        choose(read_listing(tmp_path), "latest", HERE)


@pytest.mark.parametrize(
    ("state", "root"), [("/state", "/state"), ("", "/me/.local/state"), ("x", "/me/.local/state")]
)
def test_the_default_folder(monkeypatch, state, root):
    monkeypatch.setenv("HOME", "/me")
    monkeypatch.setenv("XDG_STATE_HOME", state)
    assert backup_root(None) == Path(root) / "crdsafe" / "backups"
