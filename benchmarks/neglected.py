"""`outdated` on a neglected cluster, against asking of each release by hand."""

from benchmarks.measure import Row, command, in_turn
from tests.support.chart_repository import ChartRepository
from tests.support.neglected import OPERATORS, neglect

WORK = "`outdated`, 40 releases, 10 with CRDs and 100 versions each"


def outdated(sh, _corpus, runs):
    with ChartRepository(sh) as charts:
        neglect(sh, charts)
        sh.crdsafe("outdated")
        pulls = len(charts.pulls)
        diffs = (command("helm", "crdsafe", "diff", name, f"local/{name}", exit_code=3) for name in OPERATORS)
        ours, *theirs = in_turn(sh, runs, command("kubectl", "crdsafe", "outdated"), *diffs)
    by_hand = sum(cost.seconds for cost in theirs)
    yield Row(WORK, "`helm crdsafe diff` of the ten newest alone", ours.seconds, by_hand, 2)
    yield Row(WORK, "the charts that are published", pulls, 1000, 0.09, "pulls")
