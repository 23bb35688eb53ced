import pytest

from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.releases.chart_request import ChartRequest
from kubectl_crdsafe.releases.published import Published, Pulled, last_that, number_of

PUBLISHED = [f"{major}.{minor}.{patch}" for major in (0, 1, 7) for minor in range(30) for patch in range(4)]


def search(holds):
    asked = []

    def newest(low, high):
        asked.append(found := next((v for v in reversed(PUBLISHED) if low <= number_of(v) < high), None))
        return found and Pulled(found, ChartRequest(found))

    low, high = number_of(PUBLISHED[0]), number_of(PUBLISHED[-1])
    found = last_that(lambda chart: holds(PUBLISHED.index(chart.version)), low, high, newest)
    return found and PUBLISHED.index(found.version), len(asked)


def test_the_last_version_that_holds_is_found_wherever_it_is_in_a_few_pulls():
    for last in range(len(PUBLISHED) - 1):
        found, pulls = search(lambda at, last=last: at <= last)

        assert (found, pulls <= 14) == (last, True)


def test_none_is_found_where_none_holds():
    assert search(lambda at: False)[0] is None


@pytest.mark.parametrize("last", [50, 130, 300])
def test_versions_that_do_not_render_hide_no_later_one(last):
    for broken in range(0, len(PUBLISHED) - 3, 3):
        unknown = {broken, broken + 1, broken + 2}

        found, _ = search(lambda at, unknown=unknown: None if at in unknown else at <= last)

        assert found == max(set(range(last + 1)) - unknown)


@pytest.mark.parametrize("suffix", ["", ":1.2.3", "@sha256:abc", ":1.2.3@sha256:abc"])
def test_other_versions_of_an_oci_chart_are_asked_for_without_its_tag(suffix, monkeypatch):
    asked = []

    def pinned(_, request):
        asked.append((request.reference, request.pull_flags))
        raise KeyboardInterrupt

    monkeypatch.setattr("kubectl_crdsafe.releases.published.pinned", pinned)
    request = ChartRequest(f"oci://127.0.0.1:5000/charts/shop{suffix}", ("--version=1.2.3", "--plain-http"))
    with pytest.raises(KeyboardInterrupt):
        Published(Helm(None), request).matching("<1")

    assert asked == [("oci://127.0.0.1:5000/charts/shop", ("--plain-http", "--version=<1"))]
