import pytest

from tests.support.builders import crd, version
from tests.support.deployers import KINDS
from tests.support.plane import ControlPlane
from tests.support.shell import Shell


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """Its own, since the deployers' CRDs have fixed names."""
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    with ControlPlane() as running:
        stubs = [
            crd(group, kind=kind, versions=[version() | {"schema": anything}])
            for kind, (group, _) in KINDS.items()
        ]
        for stub, (group, plural) in zip(stubs, KINDS.values(), strict=True):
            stub["metadata"] = {
                "name": f"{plural}.{group}",
                "annotations": {"api-approved.kubernetes.io": "unapproved"},
            }
            stub["spec"]["names"]["plural"] = plural
        Shell(running, tmp_path_factory.mktemp("stubs")).apply(*stubs)
        yield running
