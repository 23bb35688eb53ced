"""Whole commands, with a passing fault on every request."""

import pytest

from tests.support.fault_cases import KUBECTL_CASES, Install, Rollback, Uninstall, Upgrade
from tests.support.faults import Running, Storm, rarely
from tests.support.shop import on_both_helms


def weather(case):
    storm = Storm()

    result = Running(case.sh, case.command).through(storm)

    assert result.code == 0, result
    assert min(storm.met["reads"], storm.met["writes"]) >= 2
    case.check_safe()
    case.check_account(result)


@pytest.mark.parametrize("case", [*KUBECTL_CASES, Uninstall])
def test_a_command_finishes(shop, case):
    weather(case(shop))


@pytest.mark.parametrize("case", [Upgrade, rarely(Install), rarely(Rollback), rarely(Uninstall)])
@on_both_helms
def test_a_command_finishes_on_each_helm(helm_shop, case):
    weather(case(helm_shop))
