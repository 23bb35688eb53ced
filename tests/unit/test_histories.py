"""The generator and the judge of release histories, without a cluster."""

import subprocess
import sys
from itertools import permutations

import pytest

from tests.support.histories import judge
from tests.support.histories.cluster import CRD, USERS_LABEL, Live
from tests.support.histories.features import features
from tests.support.histories.generate import history
from tests.support.histories.printed import Printed
from tests.support.histories.shapes import HOOK_EVENTS
from tests.support.shell import PROJECT

HOMES = ("crds/", "templates/", "hooks")
HISTORIES = [history(seed) for seed in range(1, 301)]


def test_the_default_run_reaches_every_feature_on_each_helm():
    wanted = {
        *("install", "upgrade", "rollback", "uninstall", "--atomic", "--force", "--keep-crds"),
        *("failed revision", "failed revision with --atomic"),
        *(
            "version added",
            "version dropped",
            "new version lacks a field",
            "field removed",
            "field tightened",
        ),
        *(f"CRD moves from {old} to {new}" for old, new in permutations(HOMES, 2)),
        *(f"CRD moves from {home} to nowhere" for home in HOMES),
        "CRD moves from nowhere to templates/",
        *(f"CRD as {event} hook" for event in HOOK_EVENTS),
        *(
            f"CRD in a {kind} in {home}"
            for kind in ("List", "CustomResourceDefinitionList")
            for home in HOMES
        ),
        *(f"CRD in a subchart's {home}" for home in HOMES),
        *(f"CRD guarded by {guard}" for guard in ("value", "lookup", "capability")),
        *(
            f"{holder} of a {held} {change}"
            for holder in ("Namespace", "owner")
            for held in ("Secret", "custom resource")
            for change in ("comes", "goes")
        ),
        *("owner of a CRD comes", "owner of a CRD goes"),
    }

    for helm in "34":
        reached = {feature for each in HISTORIES if each.helm[0] == helm for feature in features(each)}
        assert wanted - reached == set()


def test_histories_are_short_and_end_under_crdsafe():
    assert {len(each.moves) for each in HISTORIES} == {3, 4, 5}
    assert not any(move.plain for each in HISTORIES for move in each.moves[-2:])


def test_another_process_draws_the_same_histories_without_importing_crdsafe():
    script = """import sys, tests.support.histories.__main__ as run
print([run.history(seed) for seed in range(1, 301)])
sys.exit(any(name.startswith(("kubectl_crdsafe", "helm_plugin")) for name in sys.modules))"""

    drawn = subprocess.check_output([sys.executable, "-c", script], cwd=PROJECT, text=True)

    assert drawn.strip() == str(HISTORIES)


def live(kind, name, spec=None, *, users=True, owner=None, namespace="shop", revision="1"):
    metadata = {"name": name, "uid": name, "namespace": namespace, "resourceVersion": revision}
    metadata |= {"labels": USERS_LABEL if users else {}, "ownerReferences": [{"uid": owner}] if owner else []}
    return Live(kind, "", {"metadata": metadata, "spec": spec})


def state(*objects):
    return {(each.kind, each.name): each for each in objects}


CART = live("Widget", "cart", {"size": "1", "note": "a"})
PRUNED = live("Widget", "cart", {"size": "1"})
WIDGETS = live(CRD, "widgets.example.com", {"names": {"kind": "Widget"}}, users=False)
OWNER = live("ConfigMap", "settings", users=False)
NAMESPACE = live("Namespace", "shop", users=False)
KEYS = [live("Secret", f"key-{number}", owner="settings") for number in range(3)]
OBJECT, VALUE = "object lost with no waiver", "value lost with no waiver"
DEPENDENT = "dependent lost and not named"


@pytest.mark.parametrize(
    ("before", "after", "finding", "breaches"),
    [
        ([CART, OWNER], [CART], "", []),
        ([CART], [PRUNED], "", [VALUE]),
        ([CART], [PRUNED], "warn   field-removed  .spec.note is gone: shop/cart", [VALUE]),
        ([CART], [PRUNED], "allow  field-removed  .spec.note is gone: shop/cart", []),
        ([CART], [PRUNED], "allow  field-removed  .spec.note is gone: shop/cart-2", [VALUE]),
        ([CART], [PRUNED], "allow  field-removed  .spec.size is gone: shop/cart", [VALUE]),
        ([CART, WIDGETS], [], "warn   helm-deletes-crd  it is kept", [OBJECT]),
        ([CART, WIDGETS], [], "allow  names-changed  a short name is gone", [OBJECT]),
        ([CART, WIDGETS], [], "allow  helm-deletes-crd  Helm will delete it", []),
        ([CART, WIDGETS], [WIDGETS], "allow  helm-deletes-crd  Helm will delete it", [OBJECT]),
        ([CART, NAMESPACE], [], "warn   dependents  they go too: shop/cart", [OBJECT]),
        ([CART, NAMESPACE], [], "allow  deletion-cascades  they go too: shop/cart", []),
        ([live("Secret", "key"), NAMESPACE], [], "warn   dependents  they go too: shop/key", []),
        ([*KEYS, OWNER], [], "", [DEPENDENT]),
        ([*KEYS, OWNER], [], "warn   dependents  they go too: key-0 and 1 more", [DEPENDENT]),
        ([*KEYS, OWNER], [], "warn   dependents  they go too: key-0 and 2 more", []),
        ([KEYS[0], OWNER], [OWNER], "warn   dependents  they go too: key-0", [OBJECT]),
    ],
)
def test_a_loss_must_be_announced(before, after, finding, breaches):
    printed = Printed(f"~ widgets.example.com\n    {finding}\n")

    assert [b.kind for b in judge.unannounced(state(*before), state(*after), printed)] == breaches


def test_a_restore_must_bring_back_every_value():
    assert [b.detail for b in judge.unrestored(state(CART, *KEYS), state(PRUNED, *KEYS[1:]))] == [
        "cart.note, key-0"
    ]
    assert not judge.unrestored(state(PRUNED), state(CART))


def test_any_write_counts_against_a_block():
    edited = live("ConfigMap", "settings", users=False, revision="2")

    for after in state(), state(edited), state(OWNER, WIDGETS):
        assert judge.writes_while_blocked(state(OWNER), after)
    assert not judge.writes_while_blocked(state(OWNER), state(OWNER))


def test_the_way_on_is_taken_from_blocking_findings_only():
    printed = Printed("""~ widgets.example.com
    BLOCK  stored-version-removed  v1 is removed
           Add --migrate to rewrite the objects first.
    BLOCK  field-removed  .spec.note is gone
           To accept it: --allow field-removed:widgets.example.com
    warn   helm-deletes-crd  it is kept instead
           To let it go: --allow helm-deletes-crd:widgets.example.com
""")

    assert printed.way_on == ["--migrate", "--allow=field-removed:widgets.example.com"]
