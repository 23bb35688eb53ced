import hashlib
import tomllib

import click
import pytest
import yaml

from distribution.completion import helm_completion
from distribution.crdsafe_entry import PROGRAMS
from distribution.index import write_krew_manifest
from distribution.layout import PROJECT, Platform
from helm_plugin import main as helm_plugin
from kubectl_crdsafe import __version__
from kubectl_crdsafe.cli import main as kubectl_plugin


def read(path):
    return yaml.safe_load((PROJECT / path).read_text())


def test_the_manifests_carry_the_packages_version():
    assert read("plugin.yaml")["version"] == __version__
    assert read("krew-manifest.yaml")["spec"]["version"] == f"v{__version__}"


def test_helms_completion_lists_the_commands_as_they_are():
    assert (PROJECT / "completion.yaml").read_text() == helm_completion(), "Run: make completion"


def test_the_bundle_has_the_wheels_programs():
    scripts = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["scripts"]
    assert scripts == {name: f"{module}:main" for name, module in PROGRAMS.items()}


def test_the_workflow_builds_each_platform_that_krew_is_offered():
    built = read(".github/workflows/release.yaml")["jobs"]["bundle"]["strategy"]["matrix"]["include"]
    offered = [entry["selector"]["matchLabels"] for entry in read("krew-manifest.yaml")["spec"]["platforms"]]
    assert [entry["platform"] for entry in built] == ["{os}-{arch}".format(**labels) for labels in offered]


@pytest.mark.parametrize("plugin", [kubectl_plugin, helm_plugin], ids=["kubectl", "helm"])
def test_each_commands_help_names_its_host_and_has_an_example(plugin, monkeypatch, capsys):
    host = "kubectl" if plugin is kubectl_plugin else "helm"
    monkeypatch.setattr("signal.signal", lambda *_: None)
    for name in plugin.commands.commands:
        monkeypatch.setattr("sys.argv", ["plugin", name, "--help"])
        with pytest.raises(SystemExit, match=r"^0$"):
            plugin.main()
        shown = capsys.readouterr().out
        assert shown.startswith(f"Usage: {host} crdsafe {name}")
        assert f"Examples:\n  {host} crdsafe {name}" in shown


def test_the_krew_manifest_lists_the_archives_that_were_built_and_no_other(tmp_path):
    with pytest.raises(click.ClickException, match="holds no krew archive"):
        write_krew_manifest(tmp_path, "")
    archives = [
        tmp_path / Platform(*pair).krew_archive for pair in (("darwin", "arm64"), ("windows", "amd64"))
    ]
    for archive in *archives, tmp_path / "kubectl-crdsafe-0.0.1-linux-amd64.tar.gz":
        archive.write_text(archive.name)

    write_krew_manifest(tmp_path, "")

    listed = read(tmp_path / "crdsafe.yaml")["spec"]["platforms"]
    assert [(entry["uri"], entry["sha256"]) for entry in listed] == [
        (archive.as_uri(), hashlib.sha256(archive.read_bytes()).hexdigest()) for archive in archives
    ]
    assert [entry["bin"] for entry in listed] == ["kubectl-crdsafe", "kubectl-crdsafe.exe"]
