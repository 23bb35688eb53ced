import shlex

from kubectl_crdsafe.crds.manifests import parse_manifests
from tests.support.builders import crd
from tests.support.conversion import ConversionWebhook
from tests.support.corpus import corpus_bytes
from tests.support.plane import CRDS, wait_for
from tests.support.proxy import Proxy
from tests.support.stored import Objects, two_versions
from tests.support.stuck import CLEANUP


def risks(sh, *arguments, **options):
    report = sh.crdsafe("status", "-o", "json", *arguments, **options).json()
    return {entry["name"].partition(".")[0]: entry["risks"] for entry in report["crds"]}


def chart(sh, *manifests):
    sh.write("chart/Chart.yaml", {"apiVersion": "v2", "name": "shop", "version": "1.0.0"})
    sh.write("chart/templates/all.yaml", *manifests)
    return "chart"


def test_status_names_each_risk_and_writes_nothing(own_sh):
    sh, group = own_sh, "acme.io"
    gone = {"meta.helm.sh/release-name": "old", "meta.helm.sh/release-namespace": "default"}
    clashing = crd(group, kind="Clash")
    clashing["spec"]["names"]["shortNames"] = ["widgets"]
    with ConversionWebhook() as webhook:
        sh.apply(
            crd(group),
            crd(group, kind="Orphan", metadata={"annotations": gone}),
            crd(group, kind="Goner"),
            two_versions(group, "v1", kind="Converted", conversion=webhook.conversion),
            two_versions(group, "v1", kind="Moved"),
        )
        sh.apply(two_versions(group, "v2", kind="Moved"))
        sh.plane.api("POST", CRDS, clashing)
        for kind, name in (
            ("Widget", "a"),
            ("Widget", "b"),
            ("Widget", "c"),
            ("Converted", "a"),
            ("Goner", "a"),
        ):
            Objects(sh.plane, group, kind=kind).apply(name, finalizers=[CLEANUP] if kind == "Goner" else [])
        assert risks(sh, f"converteds.{group}") == {"converteds": []}
    sh.plane.api("DELETE", f"{CRDS}/goners.{group}")
    methods = set()
    with Proxy(sh.plane, lambda request, forward: methods.add(request.method) or forward()) as proxy:
        assert risks(sh, env=proxy.env(sh.home)) == {
            "clashs": ["not-established"],
            "converteds": ["dead-webhook"],
            "goners": ["terminating", "controller-absent"],
            "moveds": ["stale-stored-versions"],
            "orphans": ["release-gone"],
            "widgets": [],
        }
    assert methods == {"GET"}

    lines = sh.helm_crdsafe("status").out.splitlines()
    assert ["widgets.acme.io", "-", "v1", "v1", "3", "-"] in [line.split() for line in lines]
    assert lines[-1] == "6 CRDs, 5 at risk."
    assert "    $ helm crdsafe migrate moveds.acme.io" in lines
    sh.run(*shlex.split(next(line for line in lines if "annotate" in line))[1:])
    assert risks(sh, "orphans.acme.io") == {"orphans": []}


def test_status_does_not_take_an_unreadable_release_for_gone(sh, group):
    marks = {"meta.helm.sh/release-name": "shop", "meta.helm.sh/release-namespace": "default"}
    sh.apply(crd(group, metadata={"annotations": marks}))
    sh.kubectl("create", "clusterrole", group, "--verb=get,list", "--resource=crd")
    sh.kubectl("create", "clusterrolebinding", group, f"--clusterrole={group}", "--user=viewer")
    wait_for(lambda: sh.kubectl("get", "crd", "--as=viewer", expect=None).code == 0, "the binding")
    report = sh.crdsafe("status", f"widgets.{group}", "--as=viewer", "-o", "json").json()
    assert (report["findings"], report["crds"][0]["objectCount"], len(report["unchecked"])) == ([], None, 3)


def test_protect_saves_a_crd_from_an_upgrade_and_says_that_uninstall_still_deletes(sh, group, namespace):
    name, release = f"widgets.{group}", ("shop", "-n", namespace)
    sh.helm("install", *release, chart(sh, crd(group)))
    assert risks(sh, name) == {"widgets": ["upgrade-deletes", "uninstall-deletes"]}
    sh.crdsafe("protect", name, expect=1)

    said = sh.helm_crdsafe("protect", name, "--yes").out
    assert f"a plain helm uninstall of {namespace}/shop deletes it" in said
    assert risks(sh, name) == {"widgets": ["uninstall-deletes"]}
    assert sh.crdsafe("protect", name, "-o", "json").json()["verdict"] == "unchanged"
    sh.helm("upgrade", *release, chart(sh, "# no CRD"))
    assert "deletionTimestamp" not in sh.crd(name)["metadata"]


def test_a_filtered_crd_survives_uninstall(sh, group, namespace):
    marked = sh.crdsafe(
        "protect", "-f", sh.write("crd.json", crd(group)), env={"KUBECONFIG": "/dev/null"}
    ).out
    sh.helm("install", "shop", chart(sh, marked), "-n", namespace)
    assert risks(sh, f"widgets.{group}") == {"widgets": []}
    sh.helm("uninstall", "shop", "-n", namespace)
    assert "deletionTimestamp" not in sh.crd(f"widgets.{group}")["metadata"]
    assert "No such option" in sh.helm_crdsafe("protect", "-f", "crd.json", expect=1).err


def test_the_filter_orders_the_deletion_of_a_runner_set(sh):
    source = corpus_bytes("actions-runner-controller/0.9.0.objects").decode()
    *held, runner_set = parse_manifests(sh.crdsafe("protect", "-f", "-", stdin=source).out, "the output")
    assert [d.manifest["metadata"]["annotations"] for d in held] == 6 * [
        {"argocd.argoproj.io/sync-options": "Delete=false"}
    ]
    assert runner_set.manifest["metadata"]["annotations"].pop("argocd.argoproj.io/sync-wave") == "1"
    assert runner_set.manifest == parse_manifests(source, "the corpus")[-1].manifest


def test_protect_does_not_make_the_next_server_side_upgrade_conflict(sh, group, namespace):
    options = {"argocd.argoproj.io/sync-options": "ServerSideApply=true"}
    release = ("shop", chart(sh, crd(group, metadata={"annotations": options})), "-n", namespace)
    sh.helm("install", *release)

    said = sh.crdsafe("protect", f"widgets.{group}", "--yes")
    sh.helm("upgrade", *release)

    assert "not marked for Argo CD" in said.err
    assert sh.crd(f"widgets.{group}")["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
