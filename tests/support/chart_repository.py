"""A Helm repository on loopback."""

from tests.support.charts import write_chart
from tests.support.tls import LoopbackServer, PlainHttp


class ChartRepository(PlainHttp, LoopbackServer):
    """The shell's Helm knows it as `local` once `publish` has run."""

    def __init__(self, sh):
        self._sh, self._folder, self.requests = sh, sh.home / "repository", []

    def publish(self, *charts):
        self._add(*charts)
        self._sh.helm("repo", "add", "local", self.url, "--force-update")

    def create(self, version, name="shop", **content):
        chart = write_chart(self._sh.home / "sources" / f"{name}-{version}", version, name=name, **content)
        self._add(chart)
        return chart

    def _add(self, *charts):
        self._sh.helm("package", *charts, "--destination", self._folder)
        self._sh.helm("repo", "index", self._folder)

    def handle(self, exchange):
        self.requests.append(exchange.path)
        file = self._folder / exchange.path.lstrip("/")
        exchange.reply(*((200, file.read_bytes()) if file.is_file() else (404, b"")))
