import os
import sys

import pytest

from kubectl_crdsafe.cli import terminal
from kubectl_crdsafe.cli.invocation import repeatable
from kubectl_crdsafe.core.console import EarlyResult, Progress
from kubectl_crdsafe.core.plan import Heading, Outcome, Plan, SavedBackup
from kubectl_crdsafe.errors import CrdsafeError


def test_a_terminal_gets_a_bar_and_a_log_gets_a_line_now_and_then(capsys, monkeypatch):
    now = [0]
    monkeypatch.setattr(terminal.time, "monotonic", lambda: now[0])
    console = terminal.Terminal()
    for now[0] in range(50):
        console.progress(Progress("Restoring", now[0], 100))
    assert capsys.readouterr().err == "[20/100] Restoring\n[40/100] Restoring\n"

    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    console.progress(Progress("Restoring", 25, 100))
    assert capsys.readouterr().err == "#####--------------- [25/100] Restoring"


@pytest.mark.parametrize(("error", "times"), [(None, 1), (CrdsafeError("no"), 2)])
def test_the_backup_is_named_once_unless_the_command_fails(capsys, error, times):
    saved, console = SavedBackup("the-id", "path", "restore the-id"), terminal.Terminal()
    console.note(EarlyResult(saved.announcement()))
    console.show_outcome(Outcome(Plan(Heading()), True, backups=(saved,), error=error))
    assert capsys.readouterr().out.count("the-id") == times


@pytest.mark.parametrize(
    "words",
    ["--set a=b", "--token=x", "-f -", "-f-", "--values=/dev/fd/63", "-- x", "https://me:pw@host/chart.tgz"],
)
def test_a_command_line_with_a_secret_or_a_pipe_is_not_repeated(words):
    assert repeatable("kubectl crdsafe", ["apply", *words.split()]) == ""


def test_a_helm_command_line_gets_back_the_flags_that_helm_took(monkeypatch):
    monkeypatch.setattr(
        os, "environ", {"HELM_NAMESPACE": "shop", "HELM_KUBEINSECURE_SKIP_TLS_VERIFY": "false"}
    )
    assert repeatable("helm crdsafe", ["upgrade", "a b"]) == "helm crdsafe upgrade 'a b' -n shop"
    assert repeatable("helm crdsafe", ["upgrade", "-nother"]) == "helm crdsafe -n shop upgrade -nother"
    os.environ["HELM_KUBEASUSER"] = "someone"
    assert repeatable("helm crdsafe", ["upgrade"]) == ""
