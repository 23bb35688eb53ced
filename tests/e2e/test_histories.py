"""A few generated release histories. `make histories` plays hundreds, and CRDSAFE_HISTORY replays one."""

import os

import pytest

from tests.support.histories.generate import history
from tests.support.histories.player import play

REPLAYED = os.environ.get("CRDSAFE_HISTORY")
# Picked for their variety: typed Lists, hooks, owners, a Namespace, migrations, waivers and rollbacks.
SEEDS = (
    4,
    17,
    *(pytest.param(n, marks=pytest.mark.long) for n in (1, 6, 9, 14, 22, 26, 27, 29, 30, 118, 225)),
)


@pytest.mark.parametrize("seed", [int(REPLAYED)] if REPLAYED else SEEDS)
def test_nothing_is_lost(plane, tmp_path, seed):
    result = play(plane, tmp_path, history(seed))

    print(result.account(output=True))
    assert not result.breaches, result.account(output=False)
    helm_ran = result.counts["went through"] + result.counts["Helm failures"]
    assert helm_ran or REPLAYED, "crdsafe never let Helm run, so this seed shows nothing"
