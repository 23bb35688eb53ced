"""Reads a kind: its objects as a list in pages, and the writes that follow as a watch.

A continue token can expire partway, and the list must still give each object once. A watch is read in the
background, into a log that its owner takes the writes from.
"""

import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial

import orjson
import urllib3

from kubectl_crdsafe.clients.temporary import temporary_root
from kubectl_crdsafe.clients.transport import ExpiredListError, OversizedReplyError, in_background
from kubectl_crdsafe.errors import ClusterError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.live_object import written_at
from kubectl_crdsafe.kube.objects import Json, ObjectName, dig

PAGE_SIZE = 500
# Nothing says beforehand how large objects are, so a list starts small, and gives up on a reply past this.
FIRST_PAGE = 100
LARGEST_REPLY = 8_000_000
_PAGE_BYTES = 2_000_000
_LARGEST_PAGE = 4000
_MAX_EXPIRIES = 5
# A proxy may hold a whole reply back, and has passed the request on all the same.
_LONGEST_OPENING = 1.0
# What the server has in store for a new watch, or its refusal, follows the headers at once.
_BACKLOG = 0.05
# In bytes. A quiet kind then needs no file, of which a process may have few.
_LOG_IN_MEMORY = 2**16

# Answers one list request, given its paging parameters.
Fetch = Callable[[Mapping[str, object]], Json]


def pages(fetch: Fetch, page_size: int | None, opening: int) -> Iterator[Json]:
    """A fixed `page_size` is for callers that may stop early. Without one, the first page has `opening`."""
    fetch, limit = partial(_fitting, fetch), page_size or opening
    upcoming: Callable[[], Json] = partial(fetch, {"limit": limit})
    token, last_key, in_key_order, restarted, expiries = "", "", True, False, 0
    while True:
        try:
            page = upcoming()
        except ExpiredListError as expired:
            expiries += 1
            # A fresh list can skip what was given out only if it comes in etcd's order. An aggregated
            # API need not keep to that.
            if not token or expiries > _MAX_EXPIRIES or not (expired.resume or in_key_order):
                raise
            token, restarted = expired.resume, restarted or not expired.resume
            upcoming = partial(fetch, {"limit": limit, "continue": token})
            continue
        items, token = page.pop("items", None) or [], dig(page, "metadata", "continue")
        if token:
            limit = page_size or fitting_page_size(items)
            upcoming = partial(fetch, {"limit": limit, "continue": token})
            if not page_size:
                # The server works on the next page while the caller works on this one.
                upcoming = in_background(upcoming).result
        unseen = []
        for item in items:
            key = str(ObjectName.of(item))
            if key <= last_key:
                if restarted:
                    continue
                in_key_order = False
            last_key, expiries = key, 0
            unseen.append(item)
        yield {**page, "items": unseen}
        if not token:
            return


def _fitting(fetch: Fetch, paging: Mapping[str, object]) -> Json:
    try:
        return fetch(paging)
    except OversizedReplyError:
        return _fitting(fetch, {**paging, "limit": max(1, int(str(paging["limit"])) // 16)})


def fitting_page_size(items: list[Json]) -> int:
    """etcd counts all the keys that remain for every page, so small pages make a long list quadratic."""
    if not items:
        return PAGE_SIZE
    fitting = _PAGE_BYTES * len(items) // len(orjson.dumps(items))
    return max(1, min(fitting, _LARGEST_PAGE))


@frozen
class Writes:
    """The states that one object went through, oldest first."""

    states: list[Json]
    is_gone: bool


class WriteLog:
    """The states wait in a file with no name, since a controller can write many."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_LOG_IN_MEMORY, dir=temporary_root())  # noqa: SIM115
        self._lock = threading.Lock()
        self._offsets: defaultdict[str, list[int]] = defaultdict(list)
        self._gone: set[str] = set()
        # The highest resourceVersion so far.
        self.reached = 0

    def add(self, manifest: Json) -> None:
        with self._lock:
            self._offsets[manifest["metadata"]["uid"]].append(self._file.seek(0, 2))
            self._file.write(orjson.dumps(manifest) + b"\n")
            self.reached = max(self.reached, written_at(manifest))

    def note_gone(self, uid: str) -> None:
        with self._lock:
            self._gone |= {uid} & self._offsets.keys()

    def take(self, *, again: bool = False) -> Iterator[Writes]:
        """Of each object that was written since the last call. With `again`, from where that call ended."""
        with self._lock:
            offsets, gone = self._offsets, self._gone
            self._offsets, self._gone = defaultdict(list), set()
            if again:
                self._offsets |= {uid: each[-1:] for uid, each in offsets.items() if uid not in gone}
                offsets = defaultdict(list, {uid: each for uid, each in offsets.items() if len(each) > 1})
        return (Writes(list(map(self._read, each)), uid in gone) for uid, each in offsets.items())

    def close(self) -> None:
        with self._lock:
            self._file.close()

    def _read(self, offset: int) -> Json:
        with self._lock:
            self._file.seek(offset)
            return dict(orjson.loads(self._file.readline()))


class Watch:
    def __init__(self, opened: Callable[[], urllib3.BaseHTTPResponse], log: WriteLog) -> None:
        # Why writes may have been missed. It is None while the watch runs, and if the server ended it.
        self.failure: ClusterError | None = None
        self._log = log
        self._stream: urllib3.BaseHTTPResponse | None = None
        self._begun, self._ended = threading.Event(), threading.Event()
        threading.Thread(target=self._follow, args=(opened,), daemon=True).start()
        self._begun.wait(_LONGEST_OPENING)
        self._ended.wait(_BACKLOG)

    def ends_within(self, seconds: float | None) -> bool:
        return self._ended.wait(seconds)

    def close(self) -> None:
        if self._stream and not self._ended.is_set():
            with suppress(OSError, ValueError, RuntimeError):
                self._stream.shutdown()

    def _follow(self, opened: Callable[[], urllib3.BaseHTTPResponse]) -> None:
        try:
            self._stream = opened()
            self._begun.set()
            for line in self._stream:
                self._note(orjson.loads(line))
        except ClusterError as error:
            self.failure = error
        except (urllib3.exceptions.HTTPError, OSError, ValueError):
            self.failure = ClusterError("the connection of the watch broke")
        finally:
            self._ended.set()
            self._begun.set()

    def _note(self, event: Json) -> None:
        found = event["object"]
        if event["type"] == "ERROR":
            if found.get("code") == 410:
                raise ClusterError("the server no longer had the writes that the watch asked for")
        elif event["type"] == "DELETED":
            self._log.note_gone(found["metadata"]["uid"])
        elif dig(found, "metadata", "uid"):
            self._log.add(found)
