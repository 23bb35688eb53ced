"""The steps of a release. The Makefile and the release workflow run them."""

import click

from distribution.archives import helm_contents, krew_contents, write_archive
from distribution.bundle import build_bundle
from distribution.completion import helm_completion
from distribution.index import sign_helm_archives, write_checksums, write_krew_manifest
from distribution.layout import DIST, PROJECT, Platform


@click.group(help=__doc__)
def steps() -> None:
    pass


@steps.command()
def bundle() -> None:
    """Build this platform's bundle, and pack it for krew and for Helm."""
    folder, platform = build_bundle(), Platform.here()
    DIST.mkdir(exist_ok=True)
    write_archive(DIST / platform.krew_archive, krew_contents(folder))
    write_archive(DIST / platform.helm_archive, helm_contents(folder))


@steps.command()
@click.option("--download-url", default="", help="The folder that the archives will be published in.")
def index(download_url: str) -> None:
    """Write the krew manifest and the checksums for all that is in dist/."""
    write_krew_manifest(DIST, download_url)
    write_checksums(DIST)


@steps.command()
@click.option("--key", required=True, help="A secret key in gpg's keyring.")
def sign(key: str) -> None:
    """Sign each Helm archive in dist/ for Helm 4."""
    sign_helm_archives(DIST, key)


@steps.command()
def completion() -> None:
    """Bring completion.yaml up to date with the commands."""
    (PROJECT / "completion.yaml").write_text(helm_completion())


steps(prog_name="python -m distribution")
