"""Gets each chart onto disk: pulled once, or copied out of the checkout with its dependencies.

A checkout is not trusted, so only HTTP and OCI addresses are fetched, and Helm runs no downloader plugin.
"""

import posixpath
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import orjson

from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.clients.kubeconfig import without_password
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.gitops.checkout import Checkout, Scan, folders_above, joined, parent_of
from kubectl_crdsafe.features.gitops.deployment import ChartAddress, Files
from kubectl_crdsafe.features.gitops.fields import Fields
from kubectl_crdsafe.features.gitops.once import Once
from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.releases.values import parse_values

_DEEPEST_DEPENDENCY = 10
_BY_PATH = re.compile(rb"""file://([^\s"',}]+)""")


def is_chart(checkout: Checkout, folder: str) -> bool:
    return checkout.is_file("Chart.yaml" if folder == "." else f"{folder}/Chart.yaml")


def local_chart(checkout: Checkout, path: str) -> ChartAddress:
    """With the files of the dependencies that it takes from other folders."""
    if checkout.is_file(path):
        return ChartAddress(path, files={path: checkout.read(path)})
    files: dict[str, bytes] = {}
    due = [path]
    for folder in due:
        if (marker := joined(folder, "Chart.yaml")) not in files:
            files[marker] = checkout.read(marker)
            files |= {name: checkout.read(name) for name in checkout.files_under(folder)}
            due += filter(None, (_folder_of(each, folder) for each in _dependencies(files, folder)))
    return ChartAddress(path, files=files)


def changed_charts(old: Checkout, new: Checkout, changed: Iterable[str]) -> set[str]:
    """The folders of the charts that hold a changed file, and of those that depend on one by its path."""
    above = {folder for file in changed for folder in folders_above(file)}
    charts = [folder for folder in above if is_chart(old, folder) or is_chart(new, folder)]
    listings = (f for f in new.files if f.endswith(("Chart.yaml", "requirements.yaml"))) if charts else ()
    needs = [
        (parent_of(file), path.decode(errors="replace"))
        for file in listings
        for path in _BY_PATH.findall(new.text(file))
    ]
    for chart in charts:
        charts += {user for user, path in needs if joined(user, path) == chart} - {*charts}
    return set(charts)


def remote_chart(name: str, repository: str, version: str, *, plain_http: bool = False) -> ChartAddress:
    if repository.startswith("oci://"):
        return ChartAddress(f"{repository.rstrip('/')}/{name}".rstrip("/"), "", version, plain_http)
    return ChartAddress(name, repository.rstrip("/"), version)


def staged(files: Files, scratch: Path) -> Path:
    copy = Path(tempfile.mkdtemp(dir=scratch)).resolve()
    for name, data in files.items():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).write_bytes(data)
    return copy


class ChartStore:
    def __init__(self, helm: Helm) -> None:
        self._helm = helm
        self._scratch = helm.scratch
        self._pulled: Once[Path] = Once()

    def on_disk(self, address: ChartAddress, defaults: Json | None = None) -> Path:
        if address.is_folder:
            chart = Path(address.reference)
        else:
            chart = self._copied(address.files, address.reference) if address.files else self._pull(address)
        if defaults is None:
            return chart
        chart = self._unpacked(chart)
        if address.is_folder:
            chart = shutil.copytree(chart, Path(tempfile.mkdtemp(dir=self._scratch)) / "chart")
        (chart / "values.yaml").write_bytes(orjson.dumps(defaults))
        return chart

    def file_in(self, address: ChartAddress, path: str) -> bytes | None:
        chart = Checkout.of(Scan.of(self._unpacked(self.on_disk(address))))
        return chart.read(name) if chart.is_file(name := joined(".", path)) else None

    def fetched(self, url: str) -> bytes:
        """A file of manifests. Helm gets it as it would a chart's archive, by the same proxy and trust."""
        return self._pull(ChartAddress(url), "file").read_bytes()

    def _unpacked(self, chart: Path) -> Path:
        if chart.is_dir():
            return chart
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        try:
            shutil.unpack_archive(chart, folder, "gztar", filter="data")
            return next(folder.glob("*/Chart.yaml")).parent
        except (OSError, tarfile.TarError, StopIteration) as error:
            raise InputError(f"cannot unpack the chart {chart.name}", "Check that it is a chart.") from error

    def _pull(self, address: ChartAddress, what: str = "chart") -> Path:
        reference, repository = address.reference, address.repository
        where = repository or reference
        if not re.match(r"\w", reference) or ("://" in where and not re.match(r"(https?|oci)://", where)):
            raise InputError(
                f"cannot fetch the chart {reference}: only HTTP and OCI are read, and no plugin is run",
                "Check the chart's name and the repository's URL.",
            )
        flags = [f"--{k}={v}" for k, v in (("repo", repository), ("version", address.version)) if v]
        flags += ["--plain-http"] if address.plain_http else []
        flags += [f"--{k}={v}" for k, v in zip(("username", "password"), address.login, strict=True) if v]

        def pull() -> Path:
            folder = Path(tempfile.mkdtemp(dir=self._scratch))
            # With no plugins, a repository's index cannot send Helm to a downloader.
            command = ["pull", reference, *flags, f"--destination={folder}"]
            self._helm.output(
                command, f"fetch the {what} {without_password(reference)}", {"HELM_PLUGINS": str(folder)}
            )
            return next(folder.iterdir())

        return self._pulled.get((reference, *flags), pull)

    def _copied(self, files: Files, path: str, depth: int = 0) -> Path:
        if path in files:
            return staged({"chart.tgz": files[path]}, self._scratch) / "chart.tgz"
        if depth > _DEEPEST_DEPENDENCY:
            raise InputError(f"the chart {path} depends on itself", "Correct its dependencies.")
        own = {posixpath.relpath(name, path): data for name, data in files.items()}
        inside = {name: data for name, data in own.items() if not name.startswith("../")}
        # Helm 2 took a chart with no version, and its CRDs are worth checking all the same.
        if "version" not in (about := parse_values(inside["Chart.yaml"], joined(path, "Chart.yaml"))):
            inside["Chart.yaml"] = orjson.dumps(about | {"version": "0.0.0"})
        chart = staged(inside, self._scratch)
        locked = {d.text("name"): str(d.data.get("version")) for d in _dependencies(files, path, ".lock")}
        for dependency in _dependencies(files, path):
            name, repository = dependency.required("name"), dependency.text("repository")
            vendored = re.compile(rf"charts/{re.escape(name)}(/|-v?\d.*\.tgz$)")
            if not repository or any(map(vendored.match, own)):
                continue
            (chart / "charts").mkdir(exist_ok=True)
            if folder := _folder_of(dependency, path):
                copy = self._copied(files, folder, depth + 1)
                copy.rename(chart / "charts" / copy.name.lstrip("_"))
            else:
                # A bump that the lock file lacks is what the next update brings.
                version = str(dependency.data.get("version") or "")
                version = (
                    version if re.fullmatch(r"v?\d+\.\d+\.\d+\S*", version) else locked.get(name, version)
                )
                if alias := re.fullmatch(r"(?:@|alias:)(.+)", repository):
                    address = ChartAddress(f"{alias[1]}/{name}", "", version)
                else:
                    address = remote_chart(name, repository, version)
                shutil.copy(self._pull(address), chart / "charts")
        return chart


def _dependencies(files: Files, folder: str, suffix: str = ".yaml") -> Iterator[Fields]:
    for name in (joined(folder, stem + suffix) for stem in ("Chart", "requirements")):
        yield from Fields(parse_values(files.get(name, b""), name), f"{name}: ").each("dependencies")


def _folder_of(dependency: Fields, folder: str) -> str | None:
    repository = dependency.text("repository")
    return joined(folder, repository.removeprefix("file://")) if repository.startswith("file://") else None
