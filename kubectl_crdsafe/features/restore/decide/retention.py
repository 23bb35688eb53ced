"""Which backups a prune lets go."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime

from kubectl_crdsafe.kube.backup import RETRY_WINDOW, Backup, BackupListing, Retention


def expired(
    listing: BackupListing, retention: Retention, still_open: Collection[str], now: datetime
) -> list[Backup]:
    """Oldest first. The tries of one command count as one, are as old as the last, and go together."""
    commands = [backup for backup in listing.backups if listing.last_try(backup) is backup]
    by_cluster = defaultdict(list)
    for backup in reversed(commands):
        by_cluster[backup.cluster.uid or backup.cluster.server].append(backup)
    kept = set()
    for newest_first in by_cluster.values() if retention.keep else ():
        # What `restore latest` means stays, however many backups restores have taken since.
        latest = [backup for backup in newest_first if not backup.taken_by_restore][:1]
        kept |= {backup.id for backup in (*newest_first[: retention.keep], *latest)}

    def stays(backup: Backup) -> bool:
        age = now - backup.created
        return (
            backup.id in kept
            or (retention.older_than is not None and age <= retention.older_than)
            or (backup.id in still_open and age <= RETRY_WINDOW)
            or retention.context not in ("", backup.cluster.context)
        )

    return [backup for backup in listing.backups if not stays(listing.last_try(backup))]
