import pytest

from tests.support.stored import Objects


@pytest.fixture
def widgets(plane, group, namespace):
    return Objects(plane, group, namespace)


@pytest.fixture
def gadgets(plane, group, namespace):
    return Objects(plane, group, namespace, "Gadget")
