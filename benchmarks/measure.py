"""Times whole processes."""

import statistics
import sys
from dataclasses import astuple, dataclass

# A child's peak memory starts from its parent's, so a small launcher stands between.
_LAUNCHER = """
import os, sys, time
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


SERVER_SIDE = ("--server-side", "--force-conflicts")


@dataclass(frozen=True)
class Row:
    work: str
    baseline: str
    ours: float
    theirs: float
    target: float
    unit: str = "s"
    target_from_source: float | None = None


@dataclass(frozen=True)
class Command:
    words: tuple
    exit_code: int = 0


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu: float
    megabytes: float


def command(*words, exit_code=0):
    return Command(words, exit_code)


def in_turn(sh, runs, *commands, prepare=lambda: None):
    """The median cost of each command. They take turns, so that all meet the same conditions."""
    rounds = [[_cost(sh, each, prepare) for each in commands] for _ in range(runs)]
    return [
        Cost(*map(statistics.median, zip(*map(astuple, costs), strict=True)))
        for costs in zip(*rounds, strict=True)
    ]


def _cost(sh, each, prepare):
    prepare()
    seconds, cpu, peak = sh.run(
        sys.executable, "-S", "-c", _LAUNCHER, *each.words, expect=each.exit_code
    ).out.split()
    return Cost(float(seconds), float(cpu), int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e6)
