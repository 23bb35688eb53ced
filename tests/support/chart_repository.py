"""A Helm repository on loopback."""

import json
import tarfile

from tests.support.charts import write_chart
from tests.support.tls import LoopbackServer, PlainHttp


class ChartRepository(PlainHttp, LoopbackServer):
    """The shell's Helm knows it as `local` once `publish` has run."""

    def __init__(self, sh, folder="repository"):
        self._sh, self._folder, self.requests, self._entries = sh, sh.home / folder, [], {}

    def publish(self, *charts, name="local"):
        self._add(*charts)
        self.add(name)

    def create(self, version, name="shop", **content):
        chart = write_chart(self._sh.home / "sources" / f"{name}-{version}", version, name=name, **content)
        self._add(chart)
        return chart

    def fill(self, versions, name="shop"):
        """Many versions at once, without Helm. `versions` gives the content of each."""
        self._folder.mkdir(exist_ok=True)
        for version, content in versions.items():
            chart = write_chart(
                self._sh.home / "sources" / f"{name}-{version}", version, name=name, **content
            )
            with tarfile.open(self._folder / f"{chart.name}.tgz", "w:gz") as archive:
                archive.add(chart, name)
            entry = json.loads((chart / "Chart.yaml").read_text()) | {"urls": [f"{chart.name}.tgz"]}
            self._entries.setdefault(name, []).append(entry)
        (self._folder / "index.yaml").write_text(json.dumps({"apiVersion": "v1", "entries": self._entries}))

    def add(self, name="local"):
        self._sh.helm("repo", "add", name, self.url, "--force-update")

    @property
    def pulls(self):
        return [path for path in self.requests if path.endswith(".tgz")]

    def _add(self, *charts):
        self._sh.helm("package", *charts, "--destination", self._folder)
        self._sh.helm("repo", "index", self._folder)

    def handle(self, exchange):
        self.requests.append(exchange.path)
        file = self._folder / exchange.path.lstrip("/")
        exchange.reply(*((200, file.read_bytes()) if file.is_file() else (404, b"")))
