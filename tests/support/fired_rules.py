"""A pytest plugin that records which rules fire in each test. `--every-rule` fails if one fires in none."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.startup import sitecustomize

_PROPERTY = "fired rules"


class Record:
    """What has fired in the test that this process is running, here or in a command."""

    def __init__(self):
        self.here = set()
        self.folder = None
        self.counts = True

    def environment(self):
        """Makes a command add to this record."""
        if not self.folder:
            return {}
        startup = Path(sitecustomize.__file__).parent
        return {"PYTHONPATH": str(startup), sitecustomize.FOLDER_VARIABLE: str(self.folder)}

    def take(self):
        files = list(self.folder.iterdir())
        fired = sorted({*self.here, *(file.name for file in files)}) if self.counts else []
        for file in files:
            file.unlink()
        self.here.clear()
        self.counts = True
        return fired


record = Record()


class EveryRule:
    """Collects from the tests' reports, which xdist brings together in one process."""

    def __init__(self):
        self.fired = set()
        self.silent = []

    def pytest_runtest_logreport(self, report):
        self.fired.update(dict(report.user_properties).get(_PROPERTY, ()))

    def pytest_sessionfinish(self, session, exitstatus):
        # A test that failed may have stopped short of its rule.
        if exitstatus == pytest.ExitCode.OK and not session.config.option.collectonly:
            self.silent = sorted(declared_rules() - self.fired)
        if self.silent:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        if self.silent:
            terminalreporter.section("FAILED: rules that fired in no test", red=True)
            terminalreporter.line("\n".join(self.silent))


def declared_rules():
    explain = [Path(sys.executable).with_name("kubectl-crdsafe"), "explain", "-o", "json"]
    return {rule["id"] for rule in json.loads(subprocess.check_output(explain))["rules"]}


def pytest_addoption(parser):
    parser.addoption("--every-rule", action="store_true", help="Fail if a rule fires in no test.")


def pytest_configure(config):
    sitecustomize.watch_findings(record.here.add)
    record.folder = Path(tempfile.mkdtemp(prefix="crdsafe-rules-"))
    config.add_cleanup(lambda: shutil.rmtree(record.folder))
    if config.option.every_rule and not hasattr(config, "workerinput"):
        config.pluginmanager.register(EveryRule())


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(item, call):
    if call.when == "teardown":
        item.user_properties.append((_PROPERTY, record.take()))
