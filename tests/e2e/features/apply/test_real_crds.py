"""Real CRD releases. Each test has its own control plane, since the names are fixed."""

import pytest

from tests.support.corpus import CORPUS, corpus_file
from tests.support.corpus_objects import corpus_manifests
from tests.support.plane import CRDS, wait_for

pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="no corpus of real CRDs: set CRDSAFE_CORPUS")


def crds(sh, release):
    return corpus_file(f"{release}.crds", sh.home)


def install(sh, release):
    sh.kubectl("apply", "--server-side", "--validate=false", "-f", crds(sh, release))


def create_objects(sh, *names):
    manifests = [manifest for name in names for manifest in corpus_manifests(f"{name}.objects")]
    for number, manifest in enumerate(manifests):
        manifest["metadata"] = {"name": f"object-{number}"}
    sh.kubectl("wait", "crd", "--all", "--for=condition=Established")
    sh.kubectl("create", "--validate=false", "-f", sh.write("objects.yaml", *manifests))
    return len(manifests)


def generations(sh):
    listed = sh.kubectl(
        "get", "crd", "-o", "jsonpath={range .items[*]}{.metadata.name}={.metadata.generation} {end}"
    )
    return listed.out


@pytest.mark.long
def test_a_prometheus_upgrade_is_a_screenful_and_going_back_is_blocked(own_sh):
    sh = own_sh
    install(sh, "kube-prometheus-stack/68.4.0")
    old, new = (crds(sh, f"kube-prometheus-stack/{version}") for version in ("68.4.0", "88.5.3"))

    assert len(sh.crdsafe("apply", "-f", new, "--yes").out.splitlines()) <= 80
    assert sh.crdsafe("diff", "-f", new, "-o", "json").json()["verdict"] == "unchanged"
    before = generations(sh)
    assert list(sh.crdsafe("apply", "-f", old, "--yes", "-o", "json", expect=3).findings("block")) == [
        "downgrade"
    ]
    assert generations(sh) == before


@pytest.mark.long
def test_a_long_prometheus_upgrade_hurts_none_of_its_objects(own_sh):
    install(own_sh, "kube-prometheus-stack/55.1.1")
    assert create_objects(own_sh, "kube-prometheus-stack/55.1.1") == 23

    report = own_sh.crdsafe("diff", "-f", crds(own_sh, "kube-prometheus-stack/88.5.3"), "-o", "json").json()

    assert (report["verdict"], report["unchecked"]) == ("safe", [])
    assert sum(entry["objectsChecked"] or 0 for entry in report["crds"]) >= 15


def test_dropped_stored_versions_leave_every_crd_as_it_was(own_sh):
    install(own_sh, "gateway-api/1.0.0-experimental")
    before = generations(own_sh)

    report = own_sh.crdsafe(
        "apply", "-f", crds(own_sh, "gateway-api/1.2.1-experimental"), "--yes", "-o", "json", expect=3
    )

    assert list(report.findings("block")) == ["stored-version-removed"]
    assert generations(own_sh) == before


def test_a_channel_switch_names_exactly_the_two_gateways_that_lose_fields(own_sh):
    install(own_sh, "gateway-api/1.4.1-experimental")
    assert create_objects(own_sh, "gateway-api/1.4.1-experimental", "gateway-api/1.4.1-standard") == 85

    report = own_sh.crdsafe("diff", "-f", crds(own_sh, "gateway-api/1.4.1-standard"), "-o", "json", expect=3)

    blocking = [finding for finding in report.json()["findings"] if finding["severity"] == "block"]
    assert {finding["crd"] for finding in blocking} == {"gateways.gateway.networking.k8s.io"}
    assert len({found["name"] for finding in blocking for found in finding["objects"]}) == 2
    assert "channel-switch" in report.findings("warn")


@pytest.mark.parametrize("project", sorted(path.name for path in CORPUS.glob("*/") if path.is_dir()))
@pytest.mark.long
def test_every_set_applied_with_kubectl_shows_no_difference_from_itself(own_sh, project):
    sh = own_sh
    releases = [
        f"{project}/{path.name.removesuffix('.crds.yaml.gz')}" for path in (CORPUS / project).glob("*.crds.*")
    ]
    for release in sorted(set(releases) - {"dask-gateway/0.8.0"}):
        install(sh, release)

        report = sh.crdsafe("diff", "-f", crds(sh, release), "-o", "json").json()

        assert (report["verdict"], report["findings"]) == ("unchanged", []), release
        assert report["crds"]
        sh.plane.api("DELETE", CRDS)
        wait_for(lambda: not sh.plane.api("GET", f"{CRDS}?limit=1")["items"], "the CRDs to go", timeout=180)
