"""Which of two copies is newer, where they carry no version."""

import pytest

from kubectl_crdsafe.crds.rules.provenance import ChartVersion, KnownReleases
from kubectl_crdsafe.kube.crd import Crd, Placement
from kubectl_crdsafe.kube.release import Release
from kubectl_crdsafe.releases.pruned_values import absent_values
from kubectl_crdsafe.releases.stale import Standing, standing_of
from tests.support.builders import STRING, crd, obj, version

BEFORE, AFTER = "2020-01-01T00:00:00Z", "2022-01-01T00:00:00Z"
RELEASE = Release(
    {
        "name": "shop",
        "info": {"last_deployed": "2021-01-01T00:00:00.123456789+01:00"},
        "chart": {"metadata": {"name": "shop", "version": "2.0.0"}},
    }
)


def with_fields(names, marker=None, **metadata):
    marks = {"annotations": {"operator.prometheus.io/version": marker}} if marker else {}
    return crd(spec=obj(**dict.fromkeys(names, STRING)), metadata=marks | metadata)


@pytest.mark.parametrize(
    ("chart", "live", "written", "came_with", "markers", "expected"),
    [
        ("ab", "ab", BEFORE, None, (None, None), Standing.CURRENT),
        ("ab", "a", BEFORE, None, (None, None), Standing.BEHIND),
        ("ab", "a", AFTER, None, (None, None), Standing.BEHIND),
        ("a", "ab", BEFORE, None, (None, None), Standing.NEWER),
        ("abc", "ad", BEFORE, None, (None, None), Standing.BEHIND),
        ("abc", "ad", AFTER, None, (None, None), Standing.NEWER),
        ("ab", "ac", BEFORE, None, (None, None), Standing.UNDECIDED),
        ("a", "ab", BEFORE, "1.0.0", (None, None), Standing.BEHIND),
        ("ab", "a", BEFORE, "3.0.0", (None, None), Standing.NEWER),
        ("ab", "a", BEFORE, None, ("1.0", "2.0"), Standing.NEWER),
        ("a", "ab", AFTER, None, ("2.0", "1.0"), Standing.BEHIND),
    ],
)
def test_markers_decide_then_history_then_content(chart, live, written, came_with, markers, expected):
    entry = {"manager": "helm", "time": written, "fieldsV1": {"f:spec": {}}}
    on_cluster = Crd(with_fields(live, markers[1], managedFields=[entry]))
    earlier = [(ChartVersion("shop", came_with), Crd(with_fields(live)))] if came_with else []
    copy = Crd(with_fields(chart, markers[0]), Placement.CRDS_FOLDER)

    assert standing_of(copy, on_cluster, RELEASE, KnownReleases(), lambda: earlier) is expected


@pytest.mark.parametrize(("other", "expected"), [("v1beta1", Standing.BEHIND), ("v2alpha1", Standing.NEWER)])
def test_a_version_that_a_killed_migration_left_does_not_make_a_copy_newer(other, expected):
    entry = {"manager": "helm", "time": AFTER, "fieldsV1": {"f:spec": {}}}
    live = Crd(crd(versions=[version(), version(other, storage=False)], metadata={"managedFields": [entry]}))

    assert standing_of(Crd(crd(), Placement.CRDS_FOLDER), live, RELEASE, KnownReleases(), list) is expected


def test_nor_does_a_field_that_a_killed_rewrite_left():
    earlier = [(ChartVersion("shop", "1.0.0"), Crd(with_fields("a")))]
    copy, live = Crd(with_fields("b"), Placement.CRDS_FOLDER), Crd(with_fields("ab"))

    assert standing_of(copy, live, RELEASE, KnownReleases(), lambda: earlier) is Standing.BEHIND


@pytest.mark.parametrize(
    ("live", "paths"),
    [
        ([{"name": "a"}, {"name": "b"}], [("spec", 0, "port"), ("spec", 1, "port")]),
        ([{"name": "b"}, {"name": "a"}], []),
        ([{"name": "a"}], []),
        ([{"name": "a", "port": 9}, {"name": "b", "port": 2}], []),
    ],
)
def test_a_value_goes_back_only_into_the_same_list_item(live, paths):
    wanted = {"spec": [{"name": "a", "port": 1}, {"name": "b", "port": 2}], "status": {"ok": True}}

    assert [path for path, _ in absent_values(wanted, {"spec": live})] == paths
