"""Follows a list from page to page, past expired continue tokens, and gives each object once."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import orjson

from kubectl_crdsafe.clients.transport import ExpiredListError, OversizedReplyError, in_background
from kubectl_crdsafe.kube.objects import Json, ObjectName, dig

PAGE_SIZE = 500
# Nothing says beforehand how large objects are, so a list starts small, and gives up on a reply past this.
FIRST_PAGE = 100
LARGEST_REPLY = 8_000_000
_PAGE_BYTES = 2_000_000
_LARGEST_PAGE = 4000
_MAX_EXPIRIES = 5

# Answers one list request, given its paging parameters.
Fetch = Callable[[Mapping[str, object]], Json]


def pages(
    fetch: Fetch, first: Json | None = None, page_size: int | None = None, opening: int = PAGE_SIZE
) -> Iterator[Json]:
    """`first` is a page already fetched. A fixed `page_size` is for callers that may stop early."""
    fetch, limit = partial(_fitting, fetch), page_size or opening
    upcoming: Callable[[], Json] = (lambda: first) if first else partial(fetch, {"limit": limit})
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
