"""Plain references that compare everything with everything, and seeded inputs to hold the product to them."""

from kubectl_crdsafe.kube.objects import dig
from kubectl_crdsafe.kube.values import ABSENT, contains, same_json
from kubectl_crdsafe.schema.round_trip import RoundTrip

# Few, so that items collide. Among them are those that only Python takes for equal, and two spellings of one.
SCALARS = (None, 0, 1, 1.0, 2, True, False, "", "a", "b", "5m", "300s")


def any_value(dice, depth=2):
    kind = dice.random() if depth else 1
    if kind < 0.55:
        return {
            key: any_value(dice, depth - 1) for key in dice.sample(["name", "x", "y"], dice.randint(0, 3))
        }
    if kind < 0.7:
        return [any_value(dice, depth - 1) for _ in range(dice.randint(0, 3))]
    return dice.choice(SCALARS)


def any_list(dice):
    return [any_value(dice, dice.randint(0, 3)) for _ in range(dice.choice([1, 2, 3, 5, 8, 30]))]


def disturbed(dice, value):
    """With items gained, lost, repeated, reordered and edited, at any depth."""
    if dice.random() < 0.4:
        return value
    if isinstance(value, dict):
        gained = {dice.choice("xyz"): any_value(dice, 1)} if dice.random() < 0.3 else {}
        return gained | {
            key: disturbed(dice, member) for key, member in value.items() if dice.random() < 0.85
        }
    if not isinstance(value, list):
        return dice.choice([value, any_value(dice, 0)])
    items = [disturbed(dice, item) for item in value if dice.random() < 0.95]
    for _ in range(dice.choice([0, 0, 1, 2])):
        items.insert(dice.randint(0, len(items)), dice.choice([*value, any_value(dice)]))
    return dice.sample(items, len(items)) if dice.random() < 0.4 else items


def places_in(saved, live, keys):
    if contains(live, saved):
        return {index: index for index in range(len(saved))}

    def same_key(item, other):
        key = [dig(item, name) for name in keys]
        return None not in key and same_json(key, [dig(other, name) for name in keys])

    places = {}
    for matches in same_key, same_json, lambda item, other: contains(other, item):
        pairs = [
            (index, place)
            for index, item in enumerate(saved)
            for place, other in enumerate(live)
            if index not in places and place not in places.values() and matches(item, other)
        ]
        places |= {i: at for i, at in pairs if sum(i == j or at == there for j, there in pairs) == 1}
    return places


def is_like(was, now):
    is_named_alike = dig(was, "name") is not None and same_json(dig(was, "name"), dig(now, "name"))
    return is_named_alike or contains(was, now) or contains(now, was)


def has_moved_items(before, after):
    changed = [(was, now) for was, now in zip(before, after, strict=True) if not same_json(was, now)]
    return any(
        same_json(other, now) or (is_like(other, now) and not is_like(was, now))
        for was, now in changed
        for other, _ in changed
    )


def with_value(holder, path, value):
    if not path:
        return value
    is_list, is_map = isinstance(holder, list), isinstance(holder, dict)
    key, members = path[0], dict(enumerate(holder) if is_list else holder if is_map else ())
    if key not in members and not (is_map and len(path) == 1):
        return holder
    members[key] = with_value(members.get(key), path[1:], value)
    present = {key: member for key, member in members.items() if member is not ABSENT}
    return list(present.values()) if is_list else present


class PairwiseTrip(RoundTrip):
    def _lost_items(self, node, was, now, path):
        unclaimed, unmatched = dict(enumerate(now)), []
        for index, item in enumerate(was):
            if whole := [
                at for at, other in unclaimed.items() if not any(self._lost(node, item, other, path))
            ]:
                del unclaimed[whole[0]]
            else:
                unmatched.append(index)
        rest = iter(unclaimed.values())
        for index in unmatched:
            if (other := next(rest, None)) is None and not isinstance(was[index], dict | list | None):
                yield self._hit(node, (*path, index))
            else:
                yield from self._lost(node, was[index], other, (*path, index))
