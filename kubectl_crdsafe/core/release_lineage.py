"""What has become of a Helm release since a command found it.

The backup says which revisions the command made. A later one is somebody else's work, unless it is a rollback
to a known one, or deploys exactly what that does.
"""

from collections.abc import Collection, Iterator
from functools import cache, cached_property

from kubectl_crdsafe.clients.release_store import ReleaseStore, in_effect
from kubectl_crdsafe.codec.stored_manifest import deploys_the_same
from kubectl_crdsafe.kube.backup import ReleaseBefore
from kubectl_crdsafe.kube.release import Release


class Lineage:
    def __init__(self, store: ReleaseStore, before: ReleaseBefore) -> None:
        self._before, self._starts = before, {before.revision, *before.copies}
        self.history = store.history(before.name)
        self._numbers = [revision.number for revision in self.history]
        self._stored = cache(lambda number: store.read(before.name, number))
        claimed = (n for n, made in before.claims if n in self._numbers and self._stored(n).recipe == made)
        self._own = sorted({*before.own, *claimed})
        self.last = self._stored(self._numbers[-1]) if in_effect(self.history) else None

    @cached_property
    def target(self) -> Release | None:
        """The revision to go back to. Once Helm has pruned that, a rollback to it does as well."""
        numbers = (self._before.revision, *reversed(self._numbers)) if self._before.revision else ()
        return next((r for r in self._read_each(numbers) if self._descends(r, self._starts)), None)

    @cached_property
    def own(self) -> list[Release]:
        """The command's revisions that Helm still has, oldest first."""
        return list(self._read_each(self._own))

    @cached_property
    def standing(self) -> Release | None:
        """The last revision, or the one before any rollbacks to the target that did not finish."""
        if self.last is None:
            return None
        for revision in reversed(self.history):
            release = self._stored(revision.number)
            is_later = revision.number > self._before.last and revision.number not in self._own
            goes_back = is_later and self.target and release.has_input_of(self.target)
            if revision.status == "deployed" or not goes_back:
                return release
        return self.last

    @property
    def is_back(self) -> bool:
        """As after `--atomic`, a command that stopped before Helm, or an earlier undo."""
        if self.last is None:
            return not self._before.revision
        status = self.history[-1].status
        if self.last.revision == self._before.last and status != "uninstalling":
            return self._is_same_installation(self.last)
        return status == "deployed" and self._is_like(self.last, self._starts)

    @property
    def has_moved_on(self) -> bool:
        before = self._before
        if self.standing is None:
            return bool(before.revision) and not before.uninstalls
        return not self._is_like(self.standing, {*self._starts, before.last, *self._own})

    def _is_like(self, release: Release, numbers: Collection[int]) -> bool:
        if self._descends(release, numbers):
            return True
        known = self._read_each(numbers) if self._is_same_installation(release) else ()
        return any(
            release.has_input_of(each) and deploys_the_same(release.manifest, each.manifest) for each in known
        )

    def _descends(self, release: Release, numbers: Collection[int]) -> bool:
        """Whether it is one of them, or a rollback to one, or to such a rollback."""
        earlier = release.rolled_back_to
        is_named = release.revision in numbers or (earlier and earlier in numbers)
        if is_named and self._is_same_installation(release):
            return True
        return (
            earlier in self._numbers
            and earlier < release.revision
            and self._descends(self._stored(earlier), numbers)
        )

    def _read_each(self, numbers: Collection[int]) -> Iterator[Release]:
        stored = (self._stored(number) for number in numbers if number in self._numbers)
        return filter(self._is_same_installation, stored)

    def _is_same_installation(self, release: Release) -> bool:
        """A new installation uses the same numbers again."""
        return self._before.installed in ("", release.installed)
