"""A case, which follows from its seed alone."""

import random
from copy import deepcopy
from dataclasses import dataclass

from tests.support.argo_cases import edits, states
from tests.support.argo_cases.tree import Tree


@dataclass
class Case:
    seed: int
    before: Tree
    after: Tree
    state: list
    edits: list
    # From 0 to 99. Below the run's percentage, the gate gets --dry-run=server.
    lot: int


def case(seed, url):
    rng, before = random.Random(seed), Tree(f"c{seed}", url)
    lot = rng.randrange(100)
    state = list(states.draw(before, rng))
    after = deepcopy(before)
    return Case(seed, before, after, state, list(edits.draw(after, rng)), lot)
