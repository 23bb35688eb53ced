import pytest

from tests.support.gitops import Repository


@pytest.fixture
def repo(sh):
    return Repository(sh)
