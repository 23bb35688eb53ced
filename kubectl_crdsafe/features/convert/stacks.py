"""What an object has become by the time that each of its patches meets it.

A patch may remove or extend what only an earlier one has set, and so cannot be judged by the base alone.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

import orjson

from kubectl_crdsafe.features.convert.bodies import patched
from kubectl_crdsafe.features.convert.files import Spot
from kubectl_crdsafe.features.convert.layers import Layers, is_component
from kubectl_crdsafe.features.convert.patches import Patch, State
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import Json, dig

# As kustomize applies them. Transformers in files of their own come last.
_ORDER = {"patchesStrategicMerge": 0, "patches": 1, "patchesJson6902": 2}


@frozen
class _Stage:
    """A kustomization or a deployer, with all that have had a hand in what it gets."""

    top: Spot | None
    layers: frozenset[Spot]


class Stacks:
    def __init__(self, layers: Layers) -> None:
        self._stages: dict[Path, dict[_Stage, None]] = defaultdict(dict)
        for top, reach in layers.uses():
            for path in () if reach.is_guess else reach.files:
                self._stages[path][_Stage(top, reach.layers)] = None
        self._graph = cache(_graph)

    def replay(self, base: Spot, patches: Sequence[Patch]) -> list[tuple[Spot, Json]]:
        """Tells each of the object's patches what it meets, and gives what each outermost layer builds."""
        # A Component's patch is there once for each of its users.
        steps: dict[_Stage, dict[Spot, list[Patch]]] = defaultdict(lambda: defaultdict(list))
        for patch in sorted(patches, key=_rank):
            steps[_Stage(patch.layer, patch.reach.layers)][patch.spot].append(patch)
        graph = self._graph(tuple(self._stages[base.path] | dict.fromkeys(steps)))
        after: dict[_Stage, list[State]] = {}
        for stage, inputs in graph.items():
            states = [state for each in inputs for state in after[each]] if inputs else [State(base.value)]
            for copies in steps[stage].values():
                states = _distinct(states)
                for patch in copies:
                    patch.meets[base] = states
                states = _after(states, copies)
            after[stage] = _distinct(states)
        used = {each.top for inputs in graph.values() for each in inputs}
        return [
            (stage.top, state.manifest)
            for stage in graph
            if stage.top and stage.top not in used and not is_component(stage.top)
            for state in after[stage]
        ]


def _rank(patch: Patch) -> int:
    return _ORDER.get(patch.listed_in, len(_ORDER))


def _graph(stages: Sequence[_Stage]) -> Mapping[_Stage, list[_Stage]]:
    """Each after those that it builds on, and with the nearest of them."""
    below: dict[_Stage, set[_Stage]] = {}
    graph = {}
    for stage in sorted(stages, key=lambda each: len(each.layers)):
        found = [
            each
            for each in below
            if each.layers == stage.layers or (each.layers < stage.layers and stage.top not in each.layers)
        ]
        further = set[_Stage]().union(*(below[each] for each in found))
        graph[stage] = [
            each
            for each in found
            if each not in further
            # The same Component, as another kustomization uses it.
            if not any(each.top == other.top and each.layers < other.layers for other in found)
        ]
        below[stage] = further.union(found)
    return graph


def _after(states: Sequence[State], copies: Sequence[Patch]) -> list[State]:
    bodies = copies[0].bodies
    if any(dig(body.value, "$patch") == "delete" for body in bodies):
        return []
    made = ((patched(state.manifest, bodies), state) for state in states)
    return [old if new == old.manifest else State(new, old.patches.union(copies)) for new, old in made]


def _distinct(states: Iterable[State]) -> list[State]:
    found: dict[bytes, State] = {}
    for state in states:
        twin = found.get(key := orjson.dumps(state.manifest), state)
        found[key] = State(state.manifest, state.patches | twin.patches)
    return list(found.values())
