"""The garbage collector's rules, and what a deletion that cannot be seen to its end does to the verdict."""

import pytest

from kubectl_crdsafe.core.cascade import Deletion, OwnerGraph, cascade_findings
from kubectl_crdsafe.core.steps import Scope
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import CRDS, NAMESPACES, SECRETS, Resource

TREES = Resource("orchard.test", "v1", "trees", "Tree", True)
ROOTS = Resource("orchard.test", "v1", "roots", "Root", False)
PODS = Resource("", "v1", "pods", "Pod", True)
UNKNOWN = Resource("gone.test", "v1", "ghosts", "Ghost", True)


def thing(resource, name, *owners, namespace="a", **metadata):
    references = [
        {"apiVersion": o.resource.api_version, "kind": o.resource.kind, "uid": o.uid} for o in owners
    ]
    place = {"namespace": namespace} if resource.namespaced else {}
    return LiveObject(
        name, resource, {"name": name, "uid": name, "ownerReferences": references, **place, **metadata}
    )


def deleting(first, *others, orphaning=False, unlisted=()):
    kinds = {(r.group, r.kind): r.namespaced for r in (TREES, ROOTS, PODS, SECRETS, CRDS, NAMESPACES)}
    graph = OwnerGraph({o.uid: o for o in (first, *others)}, kinds, dict.fromkeys(unlisted, "forbidden"))
    return Deletion((first,), graph, orphaning)


OAK, ELM = thing(TREES, "oak"), thing(TREES, "elm")
LEAF, STUBBORN = thing(SECRETS, "leaf", OAK), thing(SECRETS, "stubborn", OAK, finalizers=["orphan"])


@pytest.mark.parametrize(
    ("others", "going"),
    [
        ([LEAF, thing(SECRETS, "vein", LEAF)], {"leaf", "vein"}),
        ([ELM, thing(SECRETS, "shared", OAK, ELM)], set()),
        ([thing(SECRETS, "half", OAK, ELM)], {"half"}),
        ([thing(SECRETS, "both", OAK, LEAF), LEAF], {"both", "leaf"}),
        ([thing(ROOTS, "cluster-scoped", OAK)], set()),
        ([thing(SECRETS, "haunted", OAK, thing(UNKNOWN, "ghost"))], set()),
        ([STUBBORN, thing(SECRETS, "freed", STUBBORN)], {"stubborn"}),
    ],
    ids=["chain", "second owner", "absent owner", "all owners", "namespaced owner", "unknown kind", "orphan"],
)
def test_what_goes_with_an_owner(others, going):
    assert {found.uid for found in deleting(OAK, *others).going} == going


def test_orphaning_spares_dependents_but_not_the_contents_of_a_namespace():
    space = thing(NAMESPACES, "a")
    owned = thing(ROOTS, "owned", space)

    assert deleting(space, owned, OAK, orphaning=True).going == {OAK}


def test_pods_are_passed_through_but_neither_named_nor_saved():
    pod = thing(PODS, "pod", OAK)

    assert list(cascade_findings(deleting(OAK, pod))) == []
    assert pod not in Scope(deletions=(deleting(OAK, pod),)).singles
    saved = Scope(deletions=(deleting(OAK, pod, thing(SECRETS, "key", pod)),)).singles
    assert sorted(found.name.name for found in saved) == ["key", "oak"]


ROOT = thing(ROOTS, "root")


@pytest.mark.parametrize(
    ("objects", "unlisted", "subject"),
    [
        ([thing(NAMESPACES, "a")], ("trees.orchard.test", "a"), "a"),
        ([thing(NAMESPACES, "a")], ("secrets", "a"), None),
        ([ROOT, thing(CRDS, "trees.orchard.test", ROOT)], ("trees.orchard.test", ""), "trees.orchard.test"),
        ([ROOT], (CRDS.qualified_name, ""), "roots.orchard.test"),
        ([OAK], ("trees.orchard.test", "a"), None),
    ],
)
def test_custom_resources_that_could_not_be_listed_block(objects, unlisted, subject):
    findings = cascade_findings(deleting(*objects, unlisted=[unlisted]))

    assert [f.crd for f in findings if f.blocks] == ([subject] if subject else [])
