import pytest

from tests.support.chart_repository import ChartRepository
from tests.support.gitops import Repository


@pytest.fixture
def repo(sh):
    return Repository(sh)


@pytest.fixture
def charts(sh):
    with ChartRepository(sh) as served:
        yield served
