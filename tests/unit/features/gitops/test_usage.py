"""Flags and keywords of the gate that do not go together."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import kubectl_crdsafe
from kubectl_crdsafe import InputError


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("-f crds --allow-lookup", "--allow-lookup goes with --gitops"),
        ("-f crds --deployer flux", "--deployer goes with --rendered"),
        ("--rendered new --deployer fleet", "'fleet' is not one of"),
        ("--rendered new --deployer flux -f crds", "cannot go with --gitops, --rendered"),
        ("--gitops . --from main --dry-run=server", "--from uses no cluster"),
    ],
)
def test_flags(tmp_path, arguments, said):
    command = Path(sys.executable).with_name("kubectl-crdsafe"), "diff", *arguments.split()
    done = subprocess.run(
        command, capture_output=True, text=True, cwd=tmp_path, env={"KUBECONFIG": os.devnull}
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert said in done.stderr


@pytest.mark.parametrize(
    ("keywords", "said"),
    [
        ({"allow_lookup": True}, "cannot tell which releases"),
        ({"deployer": "flux"}, "cannot tell which releases"),
        ({"gitops": ".", "rendered": ".", "deployer": "flux"}, "cannot tell which releases"),
        ({"rendered": "."}, "go together"),
        ({"rendered": ".", "deployer": "fleet"}, "go together"),
        ({"gitops": ".", "deployer": "flux"}, "go together"),
        ({"gitops": ".", "base": ""}, "is empty"),
        ({"terraform_plan": "plan.json", "base": "main"}, "says itself what changes"),
        ({"gitops": ".", "baseline": "main", "allow_lookup": True}, "uses no cluster"),
        ({"gitops": ".", "baseline": "main", "ask_server": True}, "uses no cluster"),
        ({"rendered": ".", "deployer": "flux", "files": "crds"}, "name the sources"),
        ({"rendered": "nowhere", "deployer": "flux", "baseline": "."}, "'nowhere' is no folder"),
        ({"rendered": ".", "deployer": "flux", "baseline": "nowhere"}, "'nowhere' is no folder"),
    ],
)
def test_keywords(tmp_path, monkeypatch, keywords, said):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=said):
        kubectl_crdsafe.diff(kubeconfig=os.devnull, **keywords)
