import pytest
import yaml

from tests.e2e.distribution import users
from tests.support import binaries
from tests.support.builders import widget


@pytest.mark.parametrize("helm_version", binaries.HELM_VERSIONS)
def test_sync_upgrades_a_crd_and_stops_on_a_blocked_one(
    plane, tmp_path, krew_folder, helm_version, group, namespace
):
    sh = users.without_python(plane, tmp_path, helm_version)
    (sh.tools / "crdsafe-helm").symlink_to(krew_folder / "crdsafe-helm")
    helmfile = binaries.from_conda_forge("helmfile", "1.5", "helmfile")

    def sync(spec, version, **options):
        chart = users.chart(sh, group, spec, version)
        # helmfile puts --kube-context before the verb.
        release = {"name": "shop", "namespace": namespace, "chart": str(chart), "kubeContext": "test"}
        sh.write("helmfile.yaml", yaml.safe_dump({"helmBinary": "crdsafe-helm", "releases": [release]}))
        return sh.run(helmfile, "--kube-context", "test", "sync", **options)

    sync(users.FIRST, "1.0.0")
    sh.apply(widget(group, namespace=namespace))
    sync(users.WIDER, "2.0.0")
    assert (users.fields(sh, group), users.revision(sh, namespace)) == ({"size", "colour"}, 2)

    blocked = sync(users.NARROWER, "3.0.0", expect=1)
    assert "field-removed" in blocked.err
    assert f"{namespace}/cart" in blocked.err
    assert (users.fields(sh, group), users.revision(sh, namespace)) == ({"size", "colour"}, 2)

    sh.run(helmfile, "destroy")
    assert sh.helm("list", "--short", "-n", namespace).out == ""
    assert sh.plane.api("GET", f"/apis/{group}/v1/namespaces/{namespace}/widgets/cart")["spec"] == {"size": 1}
