from tests.support import binaries
from tests.support.shell import Shell


def test_the_control_planes_are_the_versions_we_claim_to_test(plane, old_plane):
    assert plane.api("GET", "/version")["gitVersion"].startswith("v1.34.")
    assert old_plane.api("GET", "/version")["gitVersion"].startswith("v1.29.")


def test_both_helms_are_the_majors_we_claim_to_test(plane, tmp_path):
    shells = [Shell(plane, tmp_path / version, version) for version in binaries.HELM_VERSIONS]
    assert [sh.helm("version", "--short").out[:2] for sh in shells] == ["v3", "v4"]
