import subprocess
import sys
import tempfile

import pytest

import kubectl_crdsafe
from kubectl_crdsafe.api import finished
from kubectl_crdsafe.core.plan import Heading
from kubectl_crdsafe.errors import InterruptError
from tests.support import binaries
from tests.support.builders import crd
from tests.support.charts import when, write_chart
from tests.support.shell import PROJECT

OLD, NEW = (PROJECT / "examples" / f"widgets-{version}" / "crds" for version in ("1.0.0", "2.0.0"))


@pytest.fixture(autouse=True)
def _no_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


def test_importing_the_package_loads_no_part_of_the_api():
    code = "import sys, kubectl_crdsafe; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout

    assert {"kubectl_crdsafe.api", "kubernetes", "click"} & set(loaded.split()) == set()


def test_every_export_is_there_under_its_own_name():
    assert [
        getattr(kubectl_crdsafe, name).__name__ for name in kubectl_crdsafe.__all__
    ] == kubectl_crdsafe.__all__
    assert set(kubectl_crdsafe.__all__) <= set(dir(kubectl_crdsafe))
    assert not hasattr(kubectl_crdsafe, "Cluster")


def test_a_diff_takes_paths_and_lone_strings_and_says_nothing(capfd):
    given = {"files": NEW, "baseline": OLD, "objects": str(PROJECT / "examples" / "objects.yaml")}

    plan = kubectl_crdsafe.diff(**given)
    waived = kubectl_crdsafe.diff(**given, allow="field-removed")

    assert "field-removed" in {finding.rule.id for finding in plan.blockers}
    assert "field-removed" not in {finding.rule.id for finding in waived.blockers}
    assert capfd.readouterr() == ("", "")


def test_values_reach_helm_and_no_copy_of_them_stays_behind(tmp_path, monkeypatch, capfd):
    chart = write_chart(tmp_path / "chart", templates=[when(".Values.crds.on", crd(kind="Gadget"))])
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("HELM_BIN", str(binaries.helm(binaries.HELM_VERSIONS[-1])))
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))

    plan = kubectl_crdsafe.diff(chart=chart, baseline=OLD, values={"crds": {"on": True}})

    assert [(entry.name, entry.action) for entry in plan.crds] == [("gadgets.example.com", "create")]
    assert list(scratch.iterdir()) == []
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("verb", "given", "problem"),
    [
        ("diff", {}, "no CRDs were named"),
        ("diff", {"files": NEW, "values": {"a": 1}}, "for a chart"),
        ("diff", {"files": NEW, "baseline": OLD, "release": "shop"}, "uses no cluster"),
        ("diff", {"chart": NEW.parent, "values": {"a": {1}}}, "cannot use values="),
        ("apply", {"files": NEW, "allow": "no-such"}, "no rule named"),
        ("apply", {"files": NEW, "fail_on": "info"}, "fail_on cannot be"),
        ("apply", {"files": NEW, "backup_scope": "none"}, "backup_scope cannot be"),
        ("status", {"client": object(), "context": "staging"}, "already says which cluster"),
        ("backup", {}, "what to back up"),
        ("migrate", {"crds": []}, "no CRD"),
        ("migrate", {"crds": "a.example.com", "exclude": "a.*"}, "no CRD"),
        ("restore", {"backup": "latest", "rate": 0}, "rate cannot be"),
        ("unstick", {"targets": "shop"}, "not TYPE/NAME"),
        ("unstick", {"exclude": "a.*"}, "cannot exclude"),
        ("unstick", {"release": "shop", "all_namespaces": True}, "do not go together"),
        ("unstick", {"finalizers": "customresourcecleanup.apiextensions.k8s.io"}, "never removed"),
    ],
)
def test_bad_arguments_are_refused_before_any_request(verb, given, problem):
    with pytest.raises(kubectl_crdsafe.InputError, match=problem):
        getattr(kubectl_crdsafe, verb)(**given)


def test_a_misspelt_keyword_is_not_ignored():
    with pytest.raises(TypeError, match="contxt"):
        kubectl_crdsafe.apply(files=NEW, contxt="staging")


def test_ctrl_c_is_not_raised_as_an_ordinary_error():
    stopped = kubectl_crdsafe.Outcome(kubectl_crdsafe.Plan(Heading()), error=InterruptError("interrupted"))

    with pytest.raises(KeyboardInterrupt) as raised:
        finished(stopped)

    assert raised.value.__cause__.outcome is stopped
