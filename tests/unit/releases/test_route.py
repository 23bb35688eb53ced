import pytest

from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.releases.route import Gap, Stop, number_of, stops_between
from tests.support.builders import crd, version

PUBLISHED = [f"{major}.{minor}.{patch}" for major in (0, 1, 7) for minor in range(30) for patch in range(4)]
WEBHOOK = {"strategy": "Webhook", "webhook": {"clientConfig": {"url": "https://example.com"}}}


def serving(*names, **extra):
    return Crd(crd(versions=[version(name, storage=name == names[-1]) for name in names], **extra))


def search(crd_at, needs_converter=False):
    asked = []

    def newest(low, high):
        asked.append(found := next((v for v in reversed(PUBLISHED) if low <= number_of(v) < high), None))
        return found and Stop(found, {"widgets.example.com": crd_at(PUBLISHED.index(found))})

    gap = Gap(serving("v1"), serving("v2"), needs_converter, {})
    stops = stops_between([gap], PUBLISHED[0], PUBLISHED[-1], newest)
    return stops and [stop.chart_version for stop in stops], len(asked)


def test_the_one_version_that_bridges_is_found_wherever_it_is_in_a_few_pulls():
    for bridge in range(1, len(PUBLISHED) - 1):
        stops, pulls = search(lambda at, b=bridge: serving(*["v1"] * (at <= b), *["v2"] * (at >= b)))

        assert (stops, pulls <= 14) == ([PUBLISHED[bridge]], True)


def test_there_is_no_route_where_no_version_serves_both():
    assert search(lambda at: serving("v1" if at < 100 else "v2"))[0] is None


@pytest.mark.parametrize(("extra", "found"), [({}, None), ({"conversion": WEBHOOK}, [PUBLISHED[99]])])
def test_objects_that_do_not_fit_need_a_stop_that_converts(extra, found):
    assert search(lambda at: serving("v1", "v2", **extra) if at < 100 else serving("v2"), True)[0] == found
