"""Generated schemas, edits and objects. `make differential` runs many more than the default."""

import os

from tests.support.differential.generate import ANY_CASE, generate, removals

CASES = int(os.environ.get("CRDSAFE_DIFFERENTIAL_CASES") or 60)
SEED = int(os.environ.get("CRDSAFE_DIFFERENTIAL_SEED") or 1)
BATCH = 80


def test_the_server_does_what_was_predicted(judge):
    cases = generate(ANY_CASE, CASES, SEED)

    for start in range(0, len(cases), BATCH):
        judge.run(cases[start : start + BATCH])

    print(f"seed {SEED}: {dict(judge.tally)}, {len(judge.refusals)} schemas refused by the server")
    print(f"{len(judge.undecided)} checks undecided")
    assert not judge.disagreements, "\n".join(judge.disagreements)
    assert judge.tally["cases"] > CASES / 2
    assert all("does not fit its type or format" in check.reason for check in judge.undecided)
    assert judge.tally["made invalid"]


def test_removed_fields_are_lost_as_predicted(judge):
    """A short run of the test above can draw no removal at all."""
    judge.run(generate(removals(), 15, SEED))

    assert not judge.disagreements, "\n".join(judge.disagreements)
    assert judge.tally["lost"] >= judge.tally["cases"] > 0
