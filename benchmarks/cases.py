"""What is measured. Each case yields rows, and leaves the control plane to be thrown away.

The many objects are ServiceMonitors of 1.2 kB in 200 namespaces, copied straight into etcd. Nothing changes
between two Helm upgrades, unless a case says so. Memory is the peak resident size.
"""

import shutil

from benchmarks import distant, fleet, growth, large, neglected
from benchmarks.material import GROUP, crd_sets, grow_service_monitors
from benchmarks.measure import SERVER_SIDE, Row, command, in_turn
from kubectl_crdsafe.codec.yaml_dump import dump_documents
from kubectl_crdsafe.codec.yaml_load import load_documents
from tests.support.builders import crd
from tests.support.charts import write_chart
from tests.support.plane import CRDS
from tests.support.releases import install_sound_releases
from tests.support.stored import Objects
from tests.support.stuck import stick

MONITORS = f"servicemonitors.{GROUP}"


def start(sh, _corpus, runs):
    pair = command("kubectl-crdsafe", "--help"), command("kubectl", "version", "--client")
    ours, theirs = in_turn(sh, runs, *pair)
    yield Row("`--help`", "`kubectl version --client`", ours.seconds, theirs.seconds, 2.5)


def crds(sh, corpus, runs):
    old, new = crd_sets(corpus, sh.home)
    sh.crdsafe("apply", "-f", old, "--yes")
    diff = command("kubectl", "crdsafe", "diff", "-f", new)
    ours, theirs = in_turn(sh, runs, diff, command("kubectl", "diff", *SERVER_SIDE, "-f", new, exit_code=1))
    yield Row("`diff` of an upgrade", "`kubectl diff --server-side`", ours.seconds, theirs.seconds, 1 / 4)

    sh.crdsafe("apply", "-f", new, "--yes")
    apply = command("kubectl", "crdsafe", "apply", "-f", new, "--yes")
    ours, theirs = in_turn(sh, runs, apply, command("kubectl", "apply", *SERVER_SIDE, "-f", new))
    yield Row(
        "`apply`, nothing changed", "`kubectl apply --server-side`", ours.seconds, theirs.seconds, 1 / 2
    )


def objects(sh, corpus, runs):
    old, new = crd_sets(corpus, sh.home)
    sh.crdsafe("apply", "-f", old, "--yes")
    diff = command("kubectl", "crdsafe", "diff", "-f", new)
    backup = command("kubectl", "crdsafe", "backup", MONITORS, "--backup-dir", sh.home / "backups")

    def grow(start, end):
        shutil.rmtree(sh.home / "backups", ignore_errors=True)
        grow_service_monitors(sh.plane, start, end)
        report = sh.run(*diff.words, "-o", "json").json()
        assert {entry["name"]: entry["objectsChecked"] for entry in report["crds"]}[MONITORS] == end

    def apply():
        """It checks, saves and counts every object."""

        def go_back():
            sh.kubectl("apply", "--server-side", "--force-conflicts", "--validate=false", "-f", old)

        words = ("apply", "-f", new, "--yes", "--backup-dir", sh.home / "backups")
        (cost,) = in_turn(sh, runs, command("kubectl", "crdsafe", *words), prepare=go_back)
        go_back()
        return cost

    grow(0, 10_000)
    *few, theirs = in_turn(sh, runs, diff, backup, command("kubectl", "get", MONITORS, "-A", "-o", "json"))
    yield Row("`diff`, 10,000 objects", "`kubectl get -o json`", few[0].seconds, theirs.seconds, 1 / 2)
    yield Row("`diff`, 10,000 objects", "150 MB", few[0].megabytes, 150, 1, "MB")
    few.append(apply())
    yield _saving_upgrade(sh, old, new, runs)
    grow(10_000, 100_000)
    many = *in_turn(sh, runs, diff, backup), apply()
    for verb, small, big in zip(("diff", "backup", "apply"), few, many, strict=True):
        yield Row(f"`{verb}`, 100,000 objects", "itself at 10,000", big.seconds, small.seconds, 11)
        yield Row(f"`{verb}`, 100,000 objects", "itself at 10,000", big.megabytes, small.megabytes, 1.3, "MB")


def _saving_upgrade(sh, old, new, runs):
    """An upgrade of the ServiceMonitors' CRD alone, so that the objects are most of the work."""
    charts = []
    for number, path in enumerate((old, new), start=1):
        manifests = load_documents(path.read_bytes(), path.name)
        wanted = [dump_documents([each]) for each in manifests if each["metadata"]["name"] == MONITORS]
        charts.append(write_chart(sh.home / f"monitors-{number}", f"{number}.0.0", crds=wanted))
    sh.helm("install", "monitors", charts[0], "--skip-crds")
    words = "upgrade", "monitors", charts[1], "--backup-dir", sh.home / "backups"

    def go_back():
        sh.kubectl("apply", *SERVER_SIDE, "--validate=false", "-f", charts[0] / "crds")
        sh.helm("upgrade", "monitors", charts[0])

    assert "Counted 10,000 objects" in sh.helm_crdsafe(*words).err
    pair = command("helm", "crdsafe", *words), command("kubectl", "get", MONITORS, "-A", "-o", "json")
    ours, theirs = in_turn(sh, runs, *pair, prepare=go_back)
    go_back()
    work = "`helm crdsafe upgrade` that saves and counts 10,000 objects"
    return Row(work, "`kubectl get -o json`", ours.seconds, theirs.seconds, 3)


def no_crds(sh, _corpus, runs):
    sh.helm("create", "starter")
    charts = {"one ConfigMap": write_chart(sh.home / "least"), "`helm create`'s chart": sh.home / "starter"}
    for title, chart in charts.items():
        sh.helm("install", chart.name, chart)
        words = "upgrade", chart.name, chart
        # Each takes under a second, so a few runs would mostly measure noise.
        ours, theirs = in_turn(sh, 5 * runs, command("helm", "crdsafe", *words), command("helm", *words))
        work = f"`helm crdsafe upgrade`, no CRD: {title}"
        yield Row(work, "`helm upgrade`", ours.seconds, theirs.seconds, 2, target_from_source=2.5)


def helm(sh, corpus, runs):
    texts, size = [], 0
    for manifest in load_documents(crd_sets(corpus, sh.home)[0].read_bytes(), "old.yaml"):
        text = dump_documents([manifest]).replace("{{", "{ {")
        if size + len(text) < 3_200_000:
            texts, size = [*texts, text], size + len(text)
    for place in "crds", "templates":
        chart = write_chart(sh.home / place)
        # A release record has no room for this much both as templates and rendered, and omits a subchart's.
        write_chart(chart / "charts" / "sub" if place == "templates" else chart, **{place: texts}, name="sub")
        sh.helm_crdsafe("install", place, chart)
        pair = command("helm", "crdsafe", "upgrade", place, chart), command("helm", "upgrade", place, chart)
        ours, theirs = in_turn(sh, runs, *pair)
        work = f"`helm crdsafe upgrade`, {size / 1e6:.0f} MB of CRDs in `{place}/`"
        yield Row(work, "`helm upgrade`", ours.seconds, theirs.seconds, 1.5)


def unstick(sh, _corpus, runs):
    groups = [f"g{number}.example.com" for number in range(300)]
    for group in groups:
        sh.plane.api("POST", CRDS, crd(group))
    for group in groups:
        Objects(sh.plane, group).apply("live")
    stick(Objects(sh.plane, groups[0]), "stuck")
    kinds = sh.kubectl("api-resources", "--verbs=list", "-o", "name").out.split()
    each_kind = command("sh", "-ec", 'for kind; do kubectl get "$kind" -A; done', "sh", *kinds)
    scan = command("kubectl", "crdsafe", "unstick", "-A", "--dry-run", exit_code=3)
    ours, theirs = in_turn(sh, runs, scan, each_kind)
    yield Row(
        "`unstick -A --dry-run`, 300 CRDs", "`kubectl get` of each kind", ours.seconds, theirs.seconds, 1 / 10
    )


def status(sh, _corpus, runs):
    install_sound_releases(sh)
    audit = command("kubectl", "crdsafe", "status", "--fail-on", "warn")
    ours, theirs = in_turn(sh, runs, audit, command("sh", "-ec", "helm list -A; kubectl get crd -o json"))
    baseline = "`helm list -A` and `kubectl get crd -o json`"
    yield Row("`status`, 40 releases and 300 CRDs", baseline, ours.seconds, theirs.seconds, 1)


CASES = {
    case.__name__: case
    for case in (
        start,
        crds,
        objects,
        large.offline,
        large.large_objects,
        no_crds,
        helm,
        unstick,
        status,
        distant.many_crds,
        distant.many_stuck,
        distant.many_uninstalled,
        distant.many_releases,
        distant.one_of_many,
        fleet.large_repository,
        neglected.outdated,
        growth.prune,
        growth.long_list,
    )
}
