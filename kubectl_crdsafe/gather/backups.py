"""Chooses a backup, and reads the CRDs in it and in those taken since."""

from collections import defaultdict
from pathlib import Path

from kubectl_crdsafe.clients.backups.store import backup_folders, read_index, read_manifest
from kubectl_crdsafe.model.backup import Backup, ClusterIdentity, Shelf
from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.errors import InputError

LATEST = "latest"
_LISTING = "`backup --list` shows what is there, and --backup-dir names another folder."


def read_shelf(root: Path) -> Shelf:
    backups, unreadable = [], {}
    for folder in backup_folders(root):
        try:
            backups.append(read_index(folder))
        except InputError as error:
            unreadable[folder.name] = error
    return Shelf(root, tuple(sorted(backups, key=lambda backup: backup.created)), unreadable)


def choose(shelf: Shelf, wanted: str, cluster: ClusterIdentity) -> Backup:
    if wanted == LATEST:
        return _latest(shelf, cluster)
    if wanted in shelf.unreadable:
        raise shelf.unreadable[wanted]
    for backup in shelf.backups:
        if backup.id == wanted:
            return backup
    raise InputError(f"there is no backup {wanted} in {shelf.root}", _LISTING)


def _latest(shelf: Shelf, cluster: ClusterIdentity) -> Backup:
    """A restore's own backups do not count, so that an interrupted `restore latest` can be run again."""
    ours = [b for b in shelf.backups if b.cluster.is_same(cluster) and not b.taken_by_restore]
    # One that cannot be read may be the one that is meant, so an older one must not stand in for it.
    newest = f"{ours[-1].created:%Y%m%d-%H%M%S}" if ours else ""
    if doubtful := [name for name in shelf.unreadable if name >= newest]:
        raise shelf.unreadable[max(doubtful)]
    if not ours:
        raise InputError(f"there is no backup of this cluster ({cluster.context}) in {shelf.root}", _LISTING)
    return ours[-1]


def saved_crds(backup: Backup) -> dict[str, Crd]:
    crds = (Crd(read_manifest(backup, file), origin=f"backup {backup.id}") for file in backup.crd_files)
    return {crd.name: crd for crd in crds}


def crds_saved_since(backup: Backup, shelf: Shelf) -> dict[str, list[Crd]]:
    """Every command saves a CRD before it replaces it, so later backups tell which schemas it has had."""
    names, copies = saved_crds(backup).keys(), defaultdict(list)
    for later in shelf.backups:
        if later.created > backup.created and later.cluster.is_same(backup.cluster):
            try:
                found = saved_crds(later)
            except InputError:
                continue
            for name in found.keys() & names:
                copies[name].append(found[name])
    return copies
