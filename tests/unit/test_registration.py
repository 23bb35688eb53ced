"""Parts that register themselves on import are there in a fresh process, whatever other tests have loaded."""

import subprocess
import sys

EVERYTHING = """
import importlib, pkgutil, kubectl_crdsafe
for module in pkgutil.walk_packages(kubectl_crdsafe.__path__, "kubectl_crdsafe."):
    importlib.import_module(module.name)
"""


def assert_complete(loading, registry):
    program = f"{loading}\nbefore = set({registry})\n{EVERYTHING}\nprint(set({registry}) - before)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_comparing_knows_every_keyword():
    loading = "from kubectl_crdsafe.crds import compare\nfrom kubectl_crdsafe.crds.rules import changes"
    assert_complete(loading, "changes._CLASSIFIERS")


def test_the_runner_knows_every_step():
    loading = "from kubectl_crdsafe.core.write import runner\nlist(runner.importing())"
    assert_complete(loading, "[*runner.perform.registry.values(), *runner.recover.registry.values()]")
