import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from kubectl_crdsafe.cli.terminal import Terminal
from kubectl_crdsafe.clients.backups.merge import merged
from kubectl_crdsafe.clients.backups.writer import write_backup
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.restore.backup import expired, prune_backups
from kubectl_crdsafe.kube.backup import Attempt, Backup, BackupListing, ClusterIdentity, Retention
from kubectl_crdsafe.kube.connection import Connection
from kubectl_crdsafe.kube.durations import parse_age

NOW = datetime(2026, 3, 1, tzinfo=UTC)
HERE, THERE = ClusterIdentity("1", "https://a", "here"), ClusterIdentity("2", "https://b", "there")


def taken(name, days_ago, cluster=HERE, verb="apply", continues=()):
    created, attempt = NOW - timedelta(days=days_ago), Attempt(continues=continues)
    return Backup(Path(name), created, f"kubectl crdsafe {verb}", cluster, (), attempt)


BACKUPS = (
    taken("other", 50, THERE),
    taken("old", 40),
    taken("try", 31),
    taken("retry", 29, continues=("try",)),
    taken("undo", 2, verb="restore"),
)


@pytest.mark.parametrize(
    ("retention", "still_open", "going"),
    [
        (Retention(keep=3), (), ""),
        (Retention(keep=2), (), "old"),
        (Retention(keep=1), (), "old"),
        (Retention(keep=0), (), "other old try retry undo"),
        (Retention(keep=0), ("old", "undo"), "other old try retry"),
        (Retention(keep=0, context="there"), (), "other"),
        (Retention(older_than=timedelta(days=30)), (), "other old"),
        (Retention(keep=1, older_than=timedelta(days=30)), (), "old"),
    ],
)
def test_what_expires(retention, still_open, going):
    assert [
        b.id for b in expired(BackupListing(Path(), BACKUPS, {}), retention, still_open, NOW)
    ] == going.split()


def test_only_backups_as_they_were_written_are_deleted(tmp_path):
    root = tmp_path / "backups"
    first, renamed, annotated, damaged = (write_backup(root, "c apply", HERE, []) for _ in range(4))
    retry = write_backup(
        root, "c apply", HERE, [], Attempt(continues=(first.id,)), lambda b: merged(first, b)
    )
    renamed.folder.rename(root / "keep-me")
    (annotated.folder / "notes.txt").write_text("mine")
    (damaged.folder / "index.json").write_text(json.dumps({}))
    linked = write_backup(tmp_path / "elsewhere", "c apply", HERE, [])
    (root / linked.id).symlink_to(linked.folder)
    (root / "20200101-000000-photos").mkdir()
    before = set(root.iterdir())
    invocation = Invocation("kubectl crdsafe", "backup", Connection(), Terminal(), backup_dir=root, yes=True)

    assert prune_backups(replace(invocation, dry_run=True), Retention(keep=0))[1] == [first, retry]
    assert set(root.iterdir()) == before
    prune_backups(invocation, Retention(keep=0))
    assert before - set(root.iterdir()) == {first.folder, retry.folder}


@pytest.mark.parametrize(("text", "hours"), [("30d", 720), ("2w", 336), ("1d12h", 36), ("90m", 1.5)])
def test_ages(text, hours):
    assert parse_age(text) == timedelta(hours=hours)


@pytest.mark.parametrize("text", ["", "30", "1d5", "-1d", "1y", "d", "9" * 30 + "d"])
def test_what_is_no_age(text):
    with pytest.raises(InputError, match="not an age"):
        parse_age(text)
