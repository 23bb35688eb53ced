from pathlib import Path

import pytest

from kubectl_crdsafe.core.findings import in_current_context
from kubectl_crdsafe.core.options import policy_of
from kubectl_crdsafe.features.convert.convert import Workspace
from kubectl_crdsafe.features.convert.destinations import Destinations
from kubectl_crdsafe.features.convert.files import read_files, write_files
from kubectl_crdsafe.features.convert.report import conversion_text
from kubectl_crdsafe.features.convert.shapes import Converter
from kubectl_crdsafe.kube.crd import Crd
from tests.unit.features.convert.widgets import (
    both,
)


@pytest.fixture
def convert(tmp_path, monkeypatch):
    """Gives the files afterwards and the report. In every case, a second run must change nothing."""
    monkeypatch.chdir(tmp_path)

    def convert(files, *crds, is_chart=True, earlier=(), paths=(".",), named_once=0, **options):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(text.encode())
        policy, known = policy_of(options), [Crd(each) for each in crds or [both()]]
        served = [each.resource(name) for each in known for name in each.served_versions]
        destinations = Destinations(
            served,
            lambda kind: [c for c in known if c.kind == kind],
            list(map(Crd, earlier)),
            policy,
            is_chart=is_chart,
        )
        converter = Converter(destinations, policy, None, in_current_context)
        first = Workspace(read_files(paths), converter).conversion("chart")
        write_files(first.files)
        second = Workspace(read_files(paths), converter).conversion("chart")
        assert (second.files, len(second.left)) == ({}, len(first.left) - named_once)
        return {name: Path(name).read_bytes().decode() for name in files}, conversion_text(
            first, is_written=True
        )

    return convert
