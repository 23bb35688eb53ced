"""Generated schemas, edits and objects. `make differential` runs many more than the default."""

import os
from collections import Counter

from tests.support.differential.generate import generate

CASES = int(os.environ.get("CRDSAFE_DIFFERENTIAL_CASES") or 80)
SEED = int(os.environ.get("CRDSAFE_DIFFERENTIAL_SEED") or 1)
BATCH = 80


def test_the_server_does_what_was_predicted(judge):
    cases = generate(CASES, SEED)

    for start in range(0, len(cases), BATCH):
        judge.run(cases[start : start + BATCH])

    print(f"seed {SEED}: {dict(judge.tally)}, {len(judge.refusals)} schemas refused by the server")
    print(f"{len(judge.undecided)} checks undecided: {Counter(check.reason for check in judge.undecided)}")
    assert not judge.disagreements, "\n".join(judge.disagreements)
    assert judge.tally["cases"] > CASES / 2
    assert len(judge.undecided) < judge.tally["replayed"] / 50
    assert all(judge.tally[outcome] for outcome in ("lost", "made invalid", "was invalid"))
