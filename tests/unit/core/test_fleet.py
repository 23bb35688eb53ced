from itertools import permutations

import pytest

from kubectl_crdsafe.core.fleet import worst_exit_code
from kubectl_crdsafe.errors import HelmError


@pytest.mark.parametrize(
    ("answers", "worst"),
    [([0, 0], 0), ([0, 2], 2), ([0, 2, HelmError("", exit_code=7)], 1), ([0, 2, HelmError(""), 3], 3)],
)
def test_the_worst_result_sets_the_exit_code(answers, worst):
    for ordered in permutations(answers):
        assert worst_exit_code(dict(zip("abcd", ordered, strict=False)), int) == worst
