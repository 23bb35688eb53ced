"""Helm stores every file that it finds in a chart, so the private folder must be none of them."""

from types import SimpleNamespace

import pytest

from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.releases.chart_request import ChartRequest, prepared


@pytest.fixture
def chart(tmp_path):
    for name in "chart/charts", "common", "cache", "elsewhere":
        (tmp_path / name).mkdir(parents=True)
    for link, target in {"chart/charts/common": "common", "common/tmp": "cache", "cache/up": "chart"}.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    return ChartRequest(str(tmp_path / "chart"))


@pytest.mark.parametrize("folder", ["chart", "common", "cache", "chart/charts/common/tmp"])
def test_temporary_files_may_not_be_where_a_link_of_the_chart_leads(chart, tmp_path, folder):
    with pytest.raises(InputError, match="Helm would store them"):
        prepared(SimpleNamespace(scratch=tmp_path / folder / "private"), chart)


@pytest.mark.parametrize("folder", [".", "elsewhere"])
def test_temporary_files_may_be_beside_the_chart(chart, tmp_path, folder):
    assert prepared(SimpleNamespace(scratch=tmp_path / folder / "private"), chart) == chart
