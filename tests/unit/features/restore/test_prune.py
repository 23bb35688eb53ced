import cProfile
import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random

import pytest

from kubectl_crdsafe.cli.terminal import Terminal
from kubectl_crdsafe.clients.backups.merge import merged
from kubectl_crdsafe.clients.backups.store import is_untouched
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


def history(size, seed=0):
    dice, backups = Random(seed), []
    for number in range(size):
        earlier = dice.choice(backups) if backups and dice.random() < 0.4 else None
        tries = (*earlier.attempt.continues[-2:], earlier.id) if earlier else dice.choice([(), ("damaged",)])
        cluster, verb = dice.choice([HERE, THERE]), dice.choice(["apply", "restore"])
        backups.append(taken(f"b{number}", size - number, cluster, verb, tries))
    return BackupListing(Path(), tuple(backups), {})


@pytest.mark.parametrize("seed", range(5))
def test_the_last_try_is_the_newest_backup_that_continues_it(seed):
    listing = history(60, seed)
    for backup in listing.backups:
        later = [other for other in listing.backups if backup.id in other.attempt.continues]
        assert listing.last_try(backup) is (backup, *later)[-1]


def test_the_work_of_a_prune_grows_with_the_backups_and_no_faster(monkeypatch):
    invocation = Invocation("kubectl crdsafe", "backup", Connection(), Terminal(), dry_run=True)
    monkeypatch.setattr("kubectl_crdsafe.features.restore.backup.is_untouched", lambda _: True)

    def calls(listing):
        monkeypatch.setattr("kubectl_crdsafe.features.restore.backup.list_backups", lambda _: listing)
        with cProfile.Profile() as profile:
            assert len(prune_backups(invocation, Retention(keep=3))[1]) > len(listing.backups) / 2
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(history(1000)) < 11 * calls(history(100))


@pytest.mark.parametrize("place", ["notes.txt", "crds/index.json", "as-found/open", "a/b/.hidden"])
def test_a_file_of_someone_elses_at_any_depth_keeps_a_backup(tmp_path, place):
    first = write_backup(tmp_path, "c apply", HERE, [])
    retry = write_backup(
        tmp_path, "c apply", HERE, [], Attempt(continues=(first.id,)), lambda b: merged(first, b)
    )
    (retry.folder / place).parent.mkdir(parents=True, exist_ok=True)
    assert is_untouched(retry)
    (retry.folder / place).touch()
    assert not is_untouched(retry)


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
