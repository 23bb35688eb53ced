"""`--every-rule` fails a run unless the product itself made a finding of each rule."""

import os
import subprocess
import sys

import pytest

from tests.support.shell import PROJECT

PLUGINS = ("--disable-plugin-autoload", "-p", "xdist", "-p", "tests.support.fired_rules")
PREAMBLE = """
import dataclasses, subprocess, sys
from pathlib import Path

import kubectl_crdsafe as crdsafe
from tests.support.corpus import corpus_bytes
from tests.support.fired_rules import record
from tests.support.shell import PROJECT

OLD, NEW = (PROJECT / "examples" / f"widgets-{version}" / "crds" for version in ("1.0.0", "2.0.0"))
PROGRAM = Path(sys.executable).with_name("kubectl-crdsafe")
"""
IN_PROCESS = "crdsafe.diff(files=NEW, baseline=OLD)"
IN_A_COMMAND = 'subprocess.run([PROGRAM, "diff", "-f", NEW, "--from", OLD], env=record.environment())'
BY_HAND = (
    'block = crdsafe.Severity.BLOCK; rule = crdsafe.Rule("field-removed", block, "", ""); '
    'made = crdsafe.Finding(rule=rule, severity=block, crd="", message=""); made.fixed_by("", ""); '
    'dataclasses.replace(made, rule=dataclasses.replace(rule, id="field-added"))'
)
WITH_THE_CORPUS = f'corpus_bytes("empty"); {IN_PROCESS}; {IN_A_COMMAND}'


def run(folder, body, *flags):
    """Runs a suite of one test, and gives the exit code and the lines of output."""
    (folder / "test_it.py").write_text(f"{PREAMBLE}\ndef test_it():\n    {body}\n")
    (folder / "empty.yaml.gz").touch()
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *PLUGINS, *flags],
        cwd=folder,
        env={"PYTHONPATH": str(PROJECT), "KUBECONFIG": os.devnull, "CRDSAFE_CORPUS": str(folder)},
        capture_output=True,
        text=True,
    )
    assert "1 passed" in done.stdout, done.stdout + done.stderr
    return done.returncode, set(done.stdout.splitlines())


@pytest.mark.parametrize(
    ("body", "workers"), [(IN_PROCESS, 0), (IN_A_COMMAND, 1)], ids=["in process", "in a worker's command"]
)
def test_the_run_fails_and_names_only_the_rules_that_did_not_fire(tmp_path, body, workers):
    code, lines = run(tmp_path, body, "--every-rule", f"--numprocesses={workers}")

    assert (code, lines & {"field-removed", "field-added", "downgrade"}) == (1, {"downgrade"})


@pytest.mark.parametrize("body", [BY_HAND, WITH_THE_CORPUS], ids=["built by hand", "needs the corpus"])
def test_what_does_not_count(tmp_path, body):
    assert run(tmp_path, body, "--every-rule")[1] >= {"field-removed", "field-added"}


def test_the_run_passes_once_every_rule_has_fired(tmp_path):
    only_one = 'sys.modules["tests.support.fired_rules"].declared_rules = lambda: {"field-removed"}'

    assert run(tmp_path, f"{only_one}; {IN_PROCESS}", "--every-rule")[0] == 0


def test_a_partial_run_is_not_held_to_it(tmp_path):
    assert run(tmp_path, "pass")[0] == 0
