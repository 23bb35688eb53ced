"""The prediction of Helm's server-side apply, against what the server makes of generated manifests."""

import random

from kubectl_crdsafe.kube.field_owners import as_helm_leaves_it
from tests.support.builders import INTEGER, STRING, obj

LIST = {"type": "array", "items": STRING}
SPEC = obj(
    size=INTEGER,
    tls=obj(mode=INTEGER, secret=INTEGER),
    selector=obj(app=INTEGER, tier=INTEGER) | {"x-kubernetes-map-type": "atomic"},
    hosts=LIST,
    tags=LIST | {"x-kubernetes-list-type": "set"},
    users={
        "type": "array",
        "items": obj(name=STRING, role=INTEGER, quota=INTEGER) | {"required": ["name"]},
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["name"],
    },
)


def drawn(dice, numbers):
    def some(**members):
        return {key: value for key, value in members.items() if value and dice.random() < 0.6}

    def number():
        return dice.choice(numbers)

    def names():
        return [name for name in "abc" if dice.random() < 0.5]

    users = [{"name": name, **some(role=number(), quota=number())} for name in names()]
    tls = some(mode=number(), secret=number())
    selector = some(app=number(), tier=number())
    return some(size=number(), tls=tls, selector=selector, hosts=names(), tags=names(), users=users)


def test_a_forced_apply_leaves_what_was_predicted(shop, widgets):
    shop.sh.apply(shop.crd(SPEC))
    dice, wrong = random.Random(1), []

    def apply(manifest, manager):
        path = f"{widgets.path}/{manifest['metadata']['name']}?fieldManager={manager}&force=true"
        return widgets.plane.api("PATCH", path, manifest, "application/apply-patch+yaml")

    widgets.apply("first")
    for number in range(200):
        before, theirs, after = (
            widgets.manifest(f"w{number}", drawn(dice, numbers) or {"size": 1})
            for numbers in ((1, 2), (1, 3), (1, 2))
        )
        apply(before, "helm")
        if number % 4 == 0:
            # A revision that has failed since.
            apply(widgets.manifest(f"w{number}", drawn(dice, (2, 4)) | {"size": 4}), "helm")
        live = apply(theirs, "team")
        # The server refuses an apply that takes the last item from a list that someone has edited.
        if number % 3 == 0 and "users" in after["spec"] and (users := live["spec"].get("users")):
            live = widgets.patch(f"w{number}", {"spec": {"users": [users[0] | {"role": 9}, *users[1:]]}})
        predicted = as_helm_leaves_it(live, before, after, server_side=True)["spec"]
        if predicted != (left := apply(after, "helm")["spec"]):
            wrong.append((before["spec"], theirs["spec"], after["spec"], predicted, left))

    assert wrong == []
