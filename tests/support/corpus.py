"""Real CRDs and objects. They are their authors' work, so they live outside the repository."""

import gzip
import os
from pathlib import Path

import pytest

from tests.support.fired_rules import record
from tests.support.shell import PROJECT

CORPUS = Path(os.environ.get("CRDSAFE_CORPUS") or PROJECT / "corpus")


def corpus_bytes(name):
    """The YAML of a set such as `traefik/28.0.0.crds`. Skips the test where there is no corpus."""
    if not CORPUS.is_dir():
        pytest.skip("no corpus of real CRDs: set CRDSAFE_CORPUS")
    # Elsewhere this test skips, so no rule may lean on it.
    record.counts = False
    return gzip.decompress((CORPUS / f"{name}.yaml.gz").read_bytes())


def corpus_file(name, folder):
    path = folder / f"{name.replace('/', '-')}.yaml"
    path.write_bytes(corpus_bytes(name))
    return path
