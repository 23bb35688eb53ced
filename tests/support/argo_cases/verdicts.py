"""The gate's verdict against what happened, for one case and for a run."""

from collections import Counter
from dataclasses import dataclass, field

from tests.support.argo_cases.generate import Case

FALSE_GREEN, FALSE_ALARM, ERROR, UNFINISHED = "false green", "false alarm", "error", "unfinished"
CAUGHT, PASSED, MOOT = "caught", "passed", "blocked with no successful sync"
NOTABLE = FALSE_GREEN, ERROR, FALSE_ALARM, UNFINISHED


@dataclass
class Result:
    case: Case
    dry_run: bool = False
    code: int | None = None
    rules: list = field(default_factory=list)
    losses: dict = field(default_factory=dict)
    endings: dict = field(default_factory=dict)
    unfinished: str = ""
    error: str = ""

    @property
    def verdict(self):
        if self.error or self.code not in (0, 3):
            return ERROR
        if self.losses:
            return CAUGHT if self.code else FALSE_GREEN
        if self.unfinished:
            return UNFINISHED
        if not self.code:
            return PASSED
        return FALSE_ALARM if {phase for phase, _ in self.endings.values()} == {"Succeeded"} else MOOT

    def account(self):
        lines = {
            "state": "; ".join(self.case.state),
            "edits": "; ".join(self.case.edits),
            "gate": f"exit {self.code}{' with --dry-run=server' * self.dry_run} {', '.join(self.rules)}",
            "argo": "; ".join(
                f"{name} {phase}: {said[:200]}" for name, (phase, said) in self.endings.items()
            ),
            "loss": "; ".join(f"{name} {said}" for name, said in self.losses.items()),
            "error": self.error or self.unfinished,
        }
        body = (f"  {label:6}{said.strip()}" for label, said in lines.items() if said)
        return "\n".join([f"Seed {self.case.seed}: {self.verdict}", *body])


def summary(results):
    counts = Counter(result.verdict for result in results)
    yield f"{len(results)} cases, {sum(bool(result.losses) for result in results)} with a loss"
    for verdict in CAUGHT, PASSED, MOOT, *NOTABLE:
        seeds = [str(result.case.seed) for result in results if result.verdict == verdict]
        named = f": seeds {', '.join(seeds)}" if seeds and verdict in NOTABLE else ""
        yield f"  {counts[verdict]:4}  {verdict}{named}"
    if rules := Counter(rule for each in results if each.verdict == FALSE_ALARM for rule in each.rules):
        yield "False alarms by rule:"
        yield from (f"  {count:4}  {rule}" for rule, count in rules.most_common())


def failures(results):
    counts = Counter(result.verdict for result in results)
    if counts[FALSE_GREEN]:
        yield "the gate passed a loss"
    if counts[ERROR]:
        yield "a case ended in an error"
    if not any(result.losses for result in results):
        yield "no case lost anything, so the run shows nothing"
    if counts[UNFINISHED] > len(results) / 10:
        yield "Argo CD left more than a tenth of the cases unfinished"
