"""A JSON report as the workflow commands by which GitHub Actions annotates a pull request."""

from collections.abc import Iterator

from kubectl_crdsafe.core.report.style import printable
from kubectl_crdsafe.kube.objects import Json, ObjectName
from kubectl_crdsafe.words import some_of


def annotations(report: Json) -> str:
    """The worst first, since GitHub shows only the first few. Foreign text never starts a line."""
    return "".join(
        f"{line}\n" for line in (*dict.fromkeys(_commands(report, "")), f"crdsafe: {report['verdict']}")
    )


def _commands(report: Json, context: str) -> Iterator[str]:
    for cluster in report.get("clusters", ()):
        if cluster["error"]:
            yield _command("error", {"title": cluster["context"]}, cluster["error"]["message"])
        yield from _commands(cluster["report"] or {}, cluster["context"])
    for finding in report.get("findings", ()):
        if finding["severity"] != "info":
            level = (
                "notice" if finding["waived"] else "error" if finding["severity"] == "block" else "warning"
            )
            title = " ".join(filter(None, (context, finding["rule"], finding["crd"])))
            names = list(dict.fromkeys(ObjectName(o["namespace"], o["name"]) for o in finding["objects"]))
            message = finding["message"] + (
                f": {some_of(names, max(finding['objectCount'], len(names)))}" if names else ""
            )
            where = {key: str(finding[key]) for key in ("file", "line") if key in finding}
            yield _command(level, where | {"title": title}, message, *finding["remedy"].splitlines())
    for gap in report.get("unchecked", ()):
        yield _command("notice", {"title": f"Not checked {gap['crd']}".strip()}, gap["reason"])


def _command(level: str, properties: dict[str, str], *lines: str) -> str:
    def escaped(text: str) -> str:
        return printable(text).replace("%", "%25")

    settings = ",".join(
        f"{k}={escaped(v).replace(':', '%3A').replace(',', '%2C')}" for k, v in properties.items()
    )
    return f"::{level} {settings}::{'%0A'.join(map(escaped, lines))}"
