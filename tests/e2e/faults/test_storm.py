"""Whole commands, with a passing fault on every request."""

import pytest

from tests.support.fault_cases import KUBECTL_CASES, Install, Rollback, Uninstall, Upgrade
from tests.support.faults import Running, Storm, rarely


def weather(case):
    storm = Storm()

    result = Running(case.sh, case.command).through(storm)

    assert result.code == 0, result
    assert min(storm.met["reads"], storm.met["writes"]) >= 2
    case.check_safe()
    case.check_account(result)


@pytest.mark.parametrize("case", [*KUBECTL_CASES, Uninstall, rarely(Install), rarely(Rollback)])
def test_a_command_finishes(shop, case):
    weather(case(shop))


def test_an_upgrade_finishes(helm_shop):
    weather(Upgrade(helm_shop))
