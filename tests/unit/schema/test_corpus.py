"""Real upgrades of real CRDs."""

import pytest

from kubectl_crdsafe.schema.hits import Effect
from kubectl_crdsafe.schema.replay import Replay
from kubectl_crdsafe.schema.transition import Version
from tests.support.corpus import CORPUS, corpus_bytes
from tests.support.corpus_objects import corpus_crds, corpus_manifests

RELEASES = sorted(
    f"{path.parent.name}/{path.name.removesuffix('.crds.yaml.gz')}" for path in CORPUS.glob("*/*.crds.*")
)


def hurt_objects(old_release, new_release, *object_sets):
    """The number of objects, and the kind and effects of each that the upgrade hurts."""
    old, new = corpus_crds(old_release), corpus_crds(new_release)
    replays = {kind: Replay(old[kind], new[kind]) for kind in old.keys() & new.keys()}
    objects = [
        found for name in object_sets for found in corpus_manifests(f"{name}.objects") if found["kind"] in old
    ]
    hurt = []
    for manifest in objects:
        if (kind := manifest["kind"]) in replays:
            live = Version(old[kind], old[kind].readable_version).decode(manifest).value
            prediction = replays[kind].predict(live)
            assert not prediction.undecided
            if effects := {hit.effect for hit in prediction.hits} - {Effect.GAINS_DEFAULT}:
                hurt.append((kind, effects))
    return len(objects), hurt


def test_a_long_prometheus_upgrade_hurts_nothing():
    old = "kube-prometheus-stack/55.1.1"

    assert hurt_objects(old, "kube-prometheus-stack/88.5.3", old) == (23, [])


def test_leaving_the_experimental_channel_costs_two_gateways_their_fields():
    old, new = "gateway-api/1.4.1-experimental", "gateway-api/1.4.1-standard"

    assert hurt_objects(old, new, old, new) == (85, [("Gateway", {Effect.LOSES_DATA})] * 2)


def test_every_rule_in_the_corpus_compiles():
    with_rules = [name for name in RELEASES if b"x-kubernetes-validations" in corpus_bytes(f"{name}.crds")]
    if not with_rules:
        pytest.skip("no corpus of real CRDs: set CRDSAFE_CORPUS")

    crds = [crd for release in with_rules for crd in corpus_crds(release).values()]

    assert [check for crd in crds for check in Replay(crd, crd).unevaluable()] == []
