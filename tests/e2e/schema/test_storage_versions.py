"""With several versions, an object loses on a real server exactly what was predicted."""

from kubectl_crdsafe.schema.replay import Replay
from tests.support.builders import STRING, crd, obj, version, widget
from tests.support.differential.server import Widgets

# The fields of v1 and of v2beta1, the storage version, and what that step costs the object.
STEPS = [
    ("abcd", "abc", "v1", ""),  # A new version shows less, and is not the preferred one.
    ("abcd", "abc", "v2beta1", "d"),  # Storage moves to it.
    ("abcd", "ab", "v2beta1", "c"),  # Only the storage version drops a field.
    ("a", "ab", "v2beta1", "b"),  # Only the version that clients write through drops one.
]


def definition(group, storage, **fields):
    schemas = {name: obj(**dict.fromkeys(letters, STRING)) for name, letters in fields.items()}
    return crd(
        group, versions=[version(name, spec, storage=name == storage) for name, spec in schemas.items()]
    )


def test_a_client_that_writes_an_object_back_loses_what_was_predicted(plane, group):
    widgets = Widgets(plane, group)
    old = widgets.install(definition(group, "v1", v1="abcd"))
    widgets.create(widget(group, spec=dict.fromkeys("abcd", "x")))

    for number, (v1, v2, storage, cost) in enumerate(STEPS):
        before = widgets.list(old.storage_version)["cart"]
        new = widgets.install(definition(group, storage, v1=v1, v2beta1=v2))
        predicted = {hit.path[-1] for hit in Replay(old, new).predict(before).hits}

        seen = widgets.list("v1")["cart"]
        seen["metadata"]["labels"] = {"step": str(number)}
        plane.api("PUT", widgets.path_of(seen), seen)

        lost = before["spec"].keys() - widgets.list(storage)["cart"]["spec"].keys()
        assert predicted == lost == set(cost)
        old = new
