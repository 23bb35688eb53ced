"""The gate's prediction, and then what the real controller does."""

import pytest

from kubectl_crdsafe.codec.yaml_load import load_documents
from tests.support import argo
from tests.support.builders import STRING, crd, obj, widget
from tests.support.chart_repository import ChartRepository
from tests.support.charts import config_map, write_chart
from tests.support.gitops import SCHEMAS, Repository, application, publish_widgets
from tests.support.plane import ControlPlane, wait_for
from tests.support.shell import Shell

pytestmark = pytest.mark.long
GROUP, NAME = "example.com", "widgets.example.com"
FINALIZER = "resources-finalizer.argocd.argoproj.io"


def test_predictions_equal_what_argo_cd_does(request, tmp_path):
    if not argo.is_isolated():
        argo.run_isolated(request.node.nodeid)
        return
    with ControlPlane() as plane:
        sh = Shell(plane, tmp_path)
        with argo.ArgoCd(sh) as controller, ChartRepository(sh) as charts:
            repo = Repository(sh)
            bumps(sh, controller, repo, charts)
            runner_set(sh, controller, repo)


def bumps(sh, controller, repo, charts):
    publish_widgets(charts, GROUP, "crds", *SCHEMAS)
    charts.create(
        "3.0.0", templates=[crd(GROUP, obj(size=STRING | {"description": "long " * 60_000}), kind="Giant")]
    )
    charts.create("4.0.0")

    def bump(version, options=(), **helm):
        source = {"repoURL": charts.url, "chart": "shop", "targetRevision": version, "helm": helm}
        wanted = application("default", source, syncPolicy={"syncOptions": list(options)})
        repo.write("shop.yaml", wanted)
        predicted = set(repo.gate(expect=None).findings("block"))
        return predicted, controller.sync(wanted)

    def cart():
        return sh.kubectl("get", "widget", "cart", "-o", "json").json()["spec"]

    assert bump("1.0.0")[1]["phase"] == "Succeeded"
    whole = {"size": 1, "legacy": "x"}
    sh.apply(widget(spec=whole))

    assert (bump("1.1.0")[0], cart()) == (set(), whole)
    assert "colour" in str(sh.crd(NAME)["spec"])

    assert (bump("2.0.0", skipCrds=True)[0], cart()) == (set(), whole)
    assert "legacy" in str(sh.crd(NAME)["spec"])

    assert bump("2.0.0")[0] == {"field-removed"}
    wait_for(lambda: cart() == {"size": 1}, "the field to be erased")

    predicted, sync = bump("3.0.0")
    assert (predicted, sync["phase"]) == ({"too-large-to-apply"}, "Failed")
    assert "Too long" in sync["message"]

    predicted, sync = bump("3.0.0", ["ServerSideApply=true"])
    assert (predicted, sync["phase"]) == (set(), "Succeeded")

    # It prunes neither the CRD from crds/ nor the templated one.
    predicted, sync = bump("4.0.0")
    assert (predicted, sync["phase"], cart()) == (set(), "Succeeded", {"size": 1})
    assert "deletionTimestamp" not in sh.crd(f"giants.{GROUP}")["metadata"]


def runner_set(sh, controller, repo):
    """A controller needs the ConfigMap to finalize the custom resource, and then removes it."""
    held = config_map("credentials", finalizers=["example.com/cleanup"])
    chart = write_chart(
        sh.home / "runners",
        name="runners",
        templates=[held, widget(name="runners", finalizers=["example.com/runners"])],
    )
    marked = sh.crdsafe("protect", "-f", "-", stdin=sh.helm("template", "runners", chart).out).out
    repo.write("runners/all.yaml", *load_documents(marked, "protect"))
    repo.commit()
    source = {"repoURL": f"file://{repo.folder}", "path": "runners", "targetRevision": "main"}
    wanted = application("default", source, name="runners")
    wanted["metadata"]["finalizers"] = [FINALIZER]
    assert controller.sync(wanted)["phase"] == "Succeeded"

    def deleting(kind, name):
        return "deletionTimestamp" in sh.kubectl("get", kind, name, "-o", "json").json()["metadata"]

    sh.kubectl("delete", "application", "runners", "-n", "argocd", "--wait=false")

    wait_for(lambda: deleting("widget", "runners"), "Argo CD to delete the custom resource")
    assert not deleting("configmap", "credentials")
    assert not deleting("configmap", "runners-runners")
    release = "--type=merge", "--patch", '{"metadata": {"finalizers": null}}'
    sh.kubectl("patch", "configmap", "credentials", *release)
    sh.kubectl("delete", "configmap", "credentials")
    sh.kubectl("patch", "widget", "runners", *release)
    sh.kubectl("wait", "--for=delete", "application/runners", "-n", "argocd", "--timeout=90s")
    assert "runners" not in sh.kubectl("get", "configmaps,widgets", "-o", "name").out
