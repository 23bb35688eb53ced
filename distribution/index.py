"""Describes the archives in a folder: the krew manifest, the checksums and Helm 4's signatures."""

import hashlib
import subprocess
from pathlib import Path

import click
import yaml

from distribution.layout import PROJECT, Platform
from kubectl_crdsafe import __version__


class _BlockDumper(yaml.SafeDumper):
    """Keeps text of several lines readable, since people review a krew manifest."""

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def write_krew_manifest(dist: Path, download_url: str) -> None:
    """With no address, each `uri` is the archive's own path, and krew needs `--archive`."""
    manifest = yaml.safe_load((PROJECT / "krew-manifest.yaml").read_bytes())
    built = []
    for platform in manifest["spec"]["platforms"]:
        archive = dist / Platform(**platform["selector"]["matchLabels"]).krew_archive
        if archive.exists():
            uri = f"{download_url.rstrip('/')}/{archive.name}" if download_url else archive.resolve().as_uri()
            built.append({**platform, "uri": uri, "sha256": _sha256(archive)})
    if not built:
        raise click.ClickException(f"{dist} holds no krew archive of version {__version__}. Run: make dist")
    manifest["spec"]["platforms"] = built
    (dist / "crdsafe.yaml").write_text(yaml.dump(manifest, Dumper=_BlockDumper, sort_keys=False))


def write_checksums(dist: Path) -> None:
    files = sorted(dist.glob(f"*crdsafe-{__version__}[-.]*"))
    lines = [f"{_sha256(path)}  {path.name}\n" for path in files if path.suffix != ".prov"]
    (dist / "checksums.txt").write_text("".join(lines))


def sign_helm_archives(dist: Path, key: str) -> None:
    """Write the .prov files. `helm plugin package` signs only its own layout, which Helm 3 refuses."""
    archives = sorted(dist.glob(f"crdsafe-{__version__}-*.tgz"))
    if not archives:
        raise click.ClickException(f"{dist} holds no Helm archive of version {__version__}. Run: make dist")
    for archive in archives:
        # Helm keeps an installed archive under the second name, for `helm plugin verify`.
        files = dict.fromkeys([archive.name, f"crdsafe-{__version__}.tgz"], f"sha256:{_sha256(archive)}")
        message = "...\n".join(
            map(yaml.safe_dump, [{"name": "crdsafe", "version": __version__}, {"files": files}])
        )
        gpg = ["gpg", "--batch", "--yes", "--digest-algo=SHA512", f"--local-user={key}", "--clearsign"]
        try:
            subprocess.run([*gpg, f"--output={archive}.prov"], input=message.encode(), check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise click.ClickException(
                f"gpg cannot sign {archive.name} as {key}. Check with: gpg --list-secret-keys"
            ) from error


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
