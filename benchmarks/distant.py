"""Cases on a cluster that is 30 ms away. "In turn" is the longest chain of requests that do not overlap."""

import base64
import gzip
import json
import statistics
from contextlib import contextmanager

from benchmarks.measure import SERVER_SIDE, Row, command, in_turn
from kubectl_crdsafe.codec.yaml_dump import dump_documents
from tests.support.builders import INTEGER, STRING, crd, obj, version, widget
from tests.support.chart_repository import ChartRepository
from tests.support.charts import write_chart
from tests.support.distance import DistantCluster
from tests.support.gitops import (
    Repository,
    flux_kustomization,
    helm_release,
    helm_repository,
    publish_widgets,
)
from tests.support.plane import CRDS, wait_for
from tests.support.stored import Objects
from tests.support.stuck import CLEANUP, stick

GROUP = "example.com"


@contextmanager
def far_away(sh):
    with DistantCluster(sh.plane) as distant:
        near, sh.env = sh.env, sh.env | distant.env(sh.home)
        try:
            yield distant
        finally:
            sh.env = near


def _chain(sh, runs, work, most, each, prepare=lambda: None):
    lengths = []
    for _ in range(runs):
        prepare()
        with far_away(sh) as distant:
            sh.run(*each.words, expect=each.exit_code)
            lengths.append(len(distant.longest_chain()))
    return Row(f"{work}, at 30 ms", "the target", statistics.median(lengths), most, 1, "in turn")


def many_crds(sh, _corpus, runs):
    groups = [f"g{number}.{GROUP}" for number in range(100)]
    old, new = sh.home / "old.yaml", sh.home / "new.yaml"
    for path, size in (old, INTEGER), (new, {**INTEGER, "minimum": 0}):
        path.write_text(dump_documents([crd(group, obj(size=size)) for group in groups]))

    def reset():
        sh.run("kubectl", "--kubeconfig", sh.plane.kubeconfig, "apply", *SERVER_SIDE, "-f", old)
        # The server opens a changed kind's storage at its first use, which a controller would have made.
        for group in groups:
            path = f"/apis/{group}/v1/widgets"
            wait_for(lambda path=path: sh.plane.request("GET", path).status == 200, f"{path} to be served")

    reset()
    for group in groups:
        Objects(sh.plane, group).apply("cart")
    for verb, flags, exit_code, most, ratio in ("diff", (), 1, 25, 1 / 5), ("apply", ("--yes",), 0, 100, 1):
        work, ours = f"`{verb}`, 100 changed CRDs", command("kubectl", "crdsafe", verb, "-f", new, *flags)
        yield _chain(sh, runs, work, most, ours, reset)
        with far_away(sh):
            theirs = command("kubectl", verb, *SERVER_SIDE, "-f", new, exit_code=exit_code)
            seconds = (cost.seconds for cost in in_turn(sh, runs, ours, theirs, prepare=reset))
        yield Row(f"{work}, at 30 ms", f"`kubectl {verb} --server-side`", *seconds, ratio)


def many_stuck(sh, _corpus, runs):
    sh.plane.api("POST", CRDS, crd(GROUP))

    def prepare():
        for number in range(200):
            stick(Objects(sh.plane, GROUP), f"w{number}")

    unstick = command("kubectl", "crdsafe", "unstick", "--finalizer", CLEANUP, "--min-age=0s", "-y")
    yield _chain(sh, runs, "`unstick`, 200 objects", 80, unstick, prepare)


def many_uninstalled(sh, _corpus, runs):
    sh.plane.api("POST", CRDS, crd(GROUP))
    chart = write_chart(sh.home / "chart", templates=[widget(GROUP, f"w{number}") for number in range(200)])
    uninstall = command("helm", "crdsafe", "uninstall", "shop")
    yield _chain(
        sh, runs, "`uninstall`, 200 objects", 80, uninstall, lambda: sh.helm("install", "shop", chart)
    )


def many_releases(sh, _corpus, runs):
    sh.plane.api("POST", CRDS, crd(GROUP, versions=[version("v1beta1", storage=False), version("v1")]))
    sh.helm("install", "pattern", write_chart(sh.home / "chart", templates=[widget(GROUP)]))
    secrets = "/api/v1/namespaces/default/secrets"
    pattern = sh.plane.api("GET", f"{secrets}/sh.helm.release.v1.pattern.v1")
    record = json.loads(gzip.decompress(base64.b64decode(base64.b64decode(pattern["data"]["release"]))))
    for name in (f"r{number}" for number in range(299)):
        packed = base64.b64encode(gzip.compress(json.dumps(record | {"name": name}).encode()))
        labels = pattern["metadata"]["labels"] | {"name": name}
        metadata = {"name": f"sh.helm.release.v1.{name}.v1", "labels": labels}
        data = {"release": base64.b64encode(packed).decode()}
        sh.plane.api("POST", secrets, {"metadata": metadata, "type": pattern["type"], "data": data})
    new = sh.home / "new.yaml"
    new.write_text(dump_documents([crd(GROUP, obj(size=INTEGER, note=STRING))]))
    diff = command("kubectl", "crdsafe", "diff", "-f", new)
    yield _chain(sh, runs, "`diff` that drops a version, 300 releases", 30, diff)


def one_of_many(sh, _corpus, runs):
    with ChartRepository(sh) as charts:
        sh.helm("install", "app-0", publish_widgets(charts, GROUP, "templates", "1.0.0", "1.1.0"))

        def gate(count):
            repo, names = Repository(sh, f"fleet-{count}"), [f"app-{number}" for number in range(count)]
            source = helm_repository(charts.url, "default")
            repo.write("cluster/all.yaml", source, *(flux_kustomization(name, name) for name in names))
            for name in names:
                repo.write(f"{name}/kustomization.yaml", {"resources": ["release.yaml"]})
                repo.write(f"{name}/release.yaml", helm_release("default", name=name))
            repo.commit()
            repo.write("app-0/release.yaml", helm_release("default", "1.1.0", name="app-0"))
            words = "diff", "--gitops", repo.folder, "--base", "main", "--detailed-exitcode"
            return command("kubectl", "crdsafe", *words, exit_code=2)

        pair = gate(40), gate(1)
        with far_away(sh):
            seconds = (cost.seconds for cost in in_turn(sh, runs, *pair))
    yield Row("`diff --gitops`, 1 of 40 releases changed, at 30 ms", "that release alone", *seconds, 1.5)
