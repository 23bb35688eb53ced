"""Plays one history with real Helm, and has each command judged."""

import os
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import indent

from tests.support.histories import judge, manifests
from tests.support.histories.cluster import NAMESPACES, Site, UnreadableError
from tests.support.histories.printed import Printed
from tests.support.histories.shapes import History
from tests.support.histories.users import Users
from tests.support.shell import Shell

BLOCKED = 3
# One waiver can uncover the next finding.
_TRIES = 3
_HELM_4_FLAGS = {"--atomic": ["--rollback-on-failure"], "--force": ["--force-replace", "--server-side=false"]}


@dataclass
class Playthrough:
    history: History
    counts: Counter = field(default_factory=Counter)
    breaches: list = field(default_factory=list)
    # Each command with its chart's shape, and what it printed.
    commands: list = field(default_factory=list)

    def account(self, *, output):
        seed = self.history.seed
        lines = [f"Seed {seed}, Helm {self.history.helm}", *(f"  {breach}" for breach in self.breaches)]
        lines.append(f"  Users make, where they can: {', '.join(b.name for b in self.history.belongings)}")
        for command, text in self.commands:
            lines.append(indent(command, "  "))
            lines += [indent(text.strip(), "      | ", lambda _: True)] if output and text else []
        lines.append(
            f"  To replay it: CRDSAFE_HISTORY={seed} .venv/bin/pytest -s tests/e2e/test_histories.py"
        )
        return "\n".join(lines)


def play(plane, home, history):
    """It ends at the first command that breaks the promise."""
    player = _Player(plane, home, history)
    try:
        player.play()
    except UnreadableError as error:
        player.result.breaches.append(judge.Breach("objects cannot be read", str(error)))
    except (AssertionError, TimeoutError) as error:
        player.result.breaches.append(judge.Breach("could not be played", str(error)))
    finally:
        player.site.clear()
    return player.result


class _Player:
    def __init__(self, plane, home, history):
        self.history = history
        self.result = Playthrough(history)
        self.names = manifests.Names(f"h{history.seed}")
        self.site = Site(plane, self.names)
        self.users = Users(self.site, history.belongings)
        self.sh = _shell(plane, home, history.helm)

    def play(self):
        self.site.plane.api("POST", NAMESPACES, {"metadata": {"name": self.names.release}})
        for number, move in enumerate(self.history.moves, 1):
            words = self._words(move, number)
            shape = move.chart.lines() if move.chart else []
            if move.verb != "install" or not move.plain:
                self._finish_set_up()
            if move.plain:
                self._run(["helm", *words], shape)
            elif not self.result.breaches:
                self.users.work()
                self._guarded(["helm", "crdsafe", *words, "--verbose"], shape, move.insists)

    def _finish_set_up(self):
        if self.result.counts["commands"]:
            return
        for shape in self.users.install_missing(self.history.first_crds):
            self.result.commands.append((f"A user creates the CRD {shape.kind}: {shape.versions[0]}", ""))

    def _words(self, move, number):
        words = [move.verb, self.names.release]
        if move.chart:
            words.append(
                manifests.write(self.sh.home / f"chart{number}", self.names, move.chart, number).name
            )
        if move.verb == "upgrade":
            words.append("--install")
        renamed = _HELM_4_FLAGS if self.history.helm.startswith("4") else {}
        flags = [
            word
            for flag in move.flags
            for word in renamed.get(flag, [flag.replace("GROUP", self.names.group)])
        ]
        return [*words, *flags, f"--namespace={self.names.release}", "--timeout=30s"]

    def _guarded(self, command, shape, insists):
        counts, breaches = self.result.counts, self.result.breaches
        before = unwritten = self.site.settled()
        counts["commands"] += 1
        earlier = ""
        for _ in range(_TRIES):
            code, printed = self._run(command, shape)
            if insists and "again, to have that checked" in printed.text:
                earlier, unwritten = earlier + printed.text, self.site.settled()
                continue
            if code != BLOCKED:
                break
            counts["blocked"] += 1
            breaches += judge.writes_while_blocked(unwritten, self.site.settled())
            way_on = [flag for flag in printed.way_on if flag not in command]
            if breaches or not (insists and way_on):
                break
            command, shape = [*command, *way_on], []
        if code == BLOCKED and not earlier:
            return
        printed = Printed(earlier + printed.text)
        counts["went through" if code == 0 else "Helm failures" if _helm_failed(printed) else "errors"] += 1
        counts["waived"] += bool(printed.findings("allow"))
        after = self._after_use()
        if judge.losses(before, after):
            breaches += judge.unannounced(before, after, printed)
            for restore in printed.restores:
                self._restore([*restore, "--yes"])
            missing = judge.unrestored(before, self._after_use())
            counts["restored"] += not missing
            breaches += missing

    def _restore(self, command):
        for _ in range(_TRIES):
            code, printed = self._run(command)
            way_on = [flag for flag in printed.way_on if flag not in command]
            if code != BLOCKED or not way_on:
                return
            command = [*command, *way_on]

    def _after_use(self):
        self.users.label(self.site.settled())
        return self.site.settled()

    def _run(self, command, shape=()):
        done = self.sh.run(*command, expect=None)
        text = done.err + done.out
        lines = [f"$ {' '.join(command)}  # exit {done.code}", *(f"    {line}" for line in shape)]
        self.result.commands.append(("\n".join(lines), text))
        return done.code, Printed(text)


def _helm_failed(printed):
    """Helm's own errors start with a capital, and so does its remark that a plugin failed."""
    return any(line.startswith("Error: ") and "plugin" not in line for line in printed.text.splitlines())


def _shell(plane, home, helm):
    """CRDSAFE_PROGRAMS names a folder with another build's helm-crdsafe and kubectl-crdsafe."""
    programs = Path(os.environ.get("CRDSAFE_PROGRAMS") or Path(sys.executable).parent).absolute()
    sh = Shell(plane, home, helm)
    sh.install_helm_plugin()
    for link in home / "helm-crdsafe" / "bin" / "helm-crdsafe", sh.tools / "kubectl-crdsafe":
        link.unlink(missing_ok=True)
        link.symlink_to((programs / link.name).resolve(strict=True))
    return sh
