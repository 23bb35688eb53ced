"""Every library in the archives has its licence beside it."""

import re
import shutil
import sys
from pathlib import Path

import click
import pytest
import yaml

from distribution.licences import library_owner
from distribution.linux import needed_libraries

# Words that only a licence's terms have.
TERMS = re.compile(
    "permission is hereby granted|permission to use|redistribut|freely|apache license|mozilla public license",
    re.I,
)


@pytest.fixture(params=["krew", "helm"])
def contents(request, krew_folder, helm_folder):
    return {"krew": krew_folder, "helm": helm_folder / "crdsafe/bin"}[request.param] / "_internal"


def binaries_in(folder):
    files = filter(Path.is_file, folder.rglob("*"))
    return {path for path in files if path.suffix != ".pyc" and path.read_bytes().startswith(b"\x7fELF")}


def text_in(folder):
    return " ".join(" ".join(path.read_text(errors="replace") for path in folder.iterdir()).split())


def test_each_library_has_an_owner_whose_terms_are_shipped(contents):
    licences = contents / "licenses"
    index = yaml.safe_load((licences / "index.yaml").read_text())
    compiled_in = yaml.safe_load((licences / "compiled-in.yaml").read_text())
    owners = {contents / name: owner for owner, entry in index.items() for name in entry["libraries"]}

    own = {contents / name for name in ("crdsafe_entry", "glibc_probe", "hosts_first.so")}
    assert binaries_in(contents) - owners.keys() == own
    assert "Bootloader Exception" in text_in(licences / "pyinstaller")
    # This wheel has no licence file, so compiled-in.yaml gives its holder and its terms.
    assert [owner for owner in index if not TERMS.search(text_in(licences / owner))] == ["jsonschema_rs"]
    for path in compiled_in["terms"].values():
        assert TERMS.search((licences / path).read_text())

    # Someone must look into each new wheel that has compiled code.
    wheels = {owner for owner in owners.values() if index[owner]["source"].startswith("the Python package")}
    assert wheels <= compiled_in["works"].keys()

    glibc = owners[contents / "glibc/libc.so.6"]
    assert "GNU LESSER GENERAL PUBLIC LICENSE Version 2.1" in text_in(licences / glibc)
    assert index[glibc]["version"] in index[glibc]["source"]
    assert "GCC RUNTIME LIBRARY EXCEPTION" in text_in(licences / owners[contents / "libstdc++.so.6"])


def test_the_bundle_holds_each_library_that_it_links_to(krew_folder):
    binaries = binaries_in(krew_folder)
    assert needed_libraries(binaries) - {path.name for path in binaries} == set()


def test_a_library_that_no_package_owns_stops_the_build(tmp_path):
    with pytest.raises(click.ClickException, match=r"no licence is installed for .*libown"):
        library_owner(Path(shutil.copy(sys.executable, tmp_path / "libown.so.1")))
