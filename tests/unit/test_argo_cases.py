"""The generated Argo CD cases can be repeated, and their judge can fail."""

import os
import subprocess
import sys

import pytest

from tests.support.argo_cases.generate import case
from tests.support.argo_cases.objects import harm
from tests.support.argo_cases.verdicts import Result, failures
from tests.support.builders import widget
from tests.support.shell import PROJECT

LOSS = {"outside": "is gone"}
SYNCED, FAILED = {"shop": ("Succeeded", "")}, {"root": ("Succeeded", ""), "shop": ("Failed", "")}


def result(**facts):
    return Result(case(1, "file:///fleet"), **facts)


def test_a_seed_gives_the_same_case_in_every_process():
    script = f"from {case.__module__} import case; print([case(seed, 'url') for seed in range(300)])"

    def drawn(salt):
        env = {**os.environ, "PYTHONHASHSEED": salt}
        return subprocess.check_output([sys.executable, "-c", script], cwd=PROJECT, env=env)

    assert len({drawn("1"), drawn("2")}) == 1


@pytest.mark.parametrize(
    ("now", "said"),
    [
        (None, "is gone"),
        (widget(uid="b"), "has another uid"),
        (widget(uid="a", deletionTimestamp="2020-01-01T00:00:00Z"), "is terminating"),
        (widget(uid="a", spec={}), "lost size"),
        (widget(uid="a", spec={"size": 1, "lid": "on"}), None),
    ],
)
def test_what_counts_as_a_loss(now, said):
    assert harm(widget(uid="a"), now) == said


@pytest.mark.parametrize(
    ("facts", "verdict"),
    [
        ({"code": 0, "losses": LOSS, "unfinished": "waiting"}, "false green"),
        ({"code": 3, "losses": LOSS}, "caught"),
        ({"code": 3, "endings": SYNCED}, "false alarm"),
        ({"code": 3, "endings": FAILED}, "blocked with no successful sync"),
        ({"code": 0, "endings": SYNCED}, "passed"),
        ({"code": 0, "unfinished": "waiting"}, "unfinished"),
        ({"code": 1, "losses": LOSS}, "error"),
    ],
)
def test_verdicts(facts, verdict):
    assert result(**facts).verdict == verdict


def test_what_fails_a_run():
    caught, alarm = result(code=3, losses=LOSS), result(code=3, endings=SYNCED)
    assert not list(failures([caught, alarm]))
    assert list(failures([alarm]))
    for bad in result(code=0, losses=LOSS), result(code=2), result(code=0, unfinished="waiting"):
        assert list(failures([caught, bad]))
