import pytest

from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import format_path
from kubectl_crdsafe.schema.round_trip import RoundTrip
from tests.support.builders import STRING, crd, obj

SCHEMA = obj(
    tier={**STRING, "default": "basic"},
    memory={"x-kubernetes-int-or-string": True},
    since={**STRING, "format": "date-time"},
)


def lost(sent, returned):
    return [format_path(hit.path) for hit in RoundTrip(Crd(crd(spec=SCHEMA)), "v1").losses(sent, returned)]


@pytest.mark.parametrize(
    ("was", "now"),
    [
        ({"a": "", "b": 0, "c": False, "d": None, "e": [], "f": {"g": {}}}, {}),
        ({"tier": "basic"}, {}),
        ({}, {"added": 1}),
        ({"ports": [{"name": "b", "tls": False}, {"name": "a"}]}, {"ports": [{"name": "a"}, {"name": "b"}]}),
        ({"every": "1h", "memory": "0.5Gi"}, {"every": "1h0m0s", "memory": "512Mi"}),
        ({"since": "2024-01-01T01:00:00+01:00"}, {"since": "2024-01-01T00:00:00Z"}),
    ],
)
def test_what_a_faithful_converter_does_is_no_loss(was, now):
    assert lost({"spec": was}, {"spec": now}) == []


@pytest.mark.parametrize(
    ("was", "now", "path"),
    [
        ({"note": "x"}, {}, ".spec.note"),
        ({"tier": "gold"}, {"tier": "basic"}, ".spec.tier"),
        ({"on": False}, {"on": True}, ".spec.on"),
        ({"release": "1.10"}, {"release": "1.1"}, ".spec.release"),
        ({"codes": [1, 0]}, {"codes": [1]}, ".spec.codes[1]"),
        ({"ports": [{"n": 1}, {"n": 2, "tls": True}]}, {"ports": [{"n": 2}, {"n": 1}]}, ".spec.ports[1].tls"),
    ],
)
def test_a_value_that_is_gone_or_another_is_lost(was, now, path):
    assert lost({"spec": was}, {"spec": now}) == [path]


def test_a_label_that_is_gone_is_lost():
    assert lost({"metadata": {"labels": {"team": "a"}}}, {"metadata": {}}) == [".metadata.labels.team"]
