"""Whether two sets of names speak of the same software, as `fluxcd.io` and `flux-system` do."""

import re
from collections.abc import Iterable

_WORD = re.compile("[a-z][a-z0-9]{2,}")
_MEANINGLESS = frozenset(
    _WORD.findall(
        """admin agent api apiserver app apps cleanup client com controller controllers core default dev
        election finalizer finalizers http k8s kube kubernetes latest leader library lock main manager net
        operator operators org protection resource resources server service sigs system"""
    )
)
# Shorter words, such as `aws`, turn up by chance inside others.
_SHORTEST_PART = 4


def words_in(names: Iterable[str]) -> frozenset[str]:
    return frozenset(_WORD.findall(" ".join(names).lower())) - _MEANINGLESS


def resembles(words: frozenset[str], names: Iterable[str]) -> bool:
    return any(_alike(word, other) for other in words_in(names) for word in words)


def _alike(one: str, other: str) -> bool:
    short, long = sorted((one, other), key=len)
    return short == long or (
        len(short) >= _SHORTEST_PART and (long.startswith(short) or long.endswith(short))
    )
