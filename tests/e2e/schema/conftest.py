import secrets

import pytest

from tests.support.differential.judge import Judge
from tests.support.differential.server import Widgets
from tests.support.plane import CRDS


@pytest.fixture(scope="session")
def widgets(plane):
    """One CRD for all differential tests, because creates stall for the first seconds of a new one."""
    group = f"t{secrets.token_hex(4)}.example.com"
    yield Widgets(plane, group)
    plane.request("DELETE", f"{CRDS}/widgets.{group}")


@pytest.fixture
def judge(widgets):
    return Judge(widgets)
