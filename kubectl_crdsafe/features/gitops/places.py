"""The file and line that cause a finding, so that a pull request can show it there.

Parsed and built manifests have no line numbers, so the text is searched, and the answer is a best guess.
"""

import re
from collections.abc import Callable

from kubectl_crdsafe.codec.yaml_load import to_utf8
from kubectl_crdsafe.core.findings import Finding
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.gitops.deployment import Chart, Citation, Deployment, DeploymentChange
from kubectl_crdsafe.features.gitops.rendered import Rendered
from kubectl_crdsafe.kube.objects import CRDS

# Reads a file, or raises InputError.
Read = Callable[[str], bytes]
Place = tuple[str, int]
_Lines = list[tuple[int, str]]


class Places:
    def __init__(self, read: Read, read_earlier: Read | None = None) -> None:
        self._read, self._read_earlier = read, read_earlier

    def of_change(self, change: DeploymentChange) -> Place:
        """The version that is bumped, or else the first line of the deployment's files that differs."""
        before, latest = change.before, change.latest
        if not change.after:
            return _place(self._read_earlier or self._read, latest.cited[0])
        if before and self._read_earlier and before.versions == latest.versions:
            for cited in (*latest.cited, *map(Citation, sorted(change.edited))):
                if line := _first_difference(_lines(self._read_earlier, cited), _lines(self._read, cited)):
                    return cited.file, line
        return self._of_version(latest) or _place(self._read, latest.cited[0])

    def of_finding(self, finding: Finding, rendered: Rendered) -> Place | None:
        """Where the checkout itself holds the CRD, or the manifest at fault."""
        deployment = rendered.deployment
        crd = next((crd for crd in rendered.source.crds if crd.name == finding.crd), None)
        keys = tuple(re.findall(r"[\w-]+", finding.path))
        by_manifest = finding.rule.id.startswith(("manifest-", "unknown-field"))
        candidates = [
            Citation(_file_of(o.origin, deployment), "", o.name.name, keys)
            for o in finding.objects[:1]
            if o.origin
        ]
        if crd and not by_manifest:
            keys = keys and ("openAPIV3Schema", *keys)
            candidates = [Citation(_file_of(crd.origin, deployment), CRDS.kind, crd.name, keys)]
        return next((_place(self._read, cited) for cited in candidates if _lines(self._read, cited)), None)

    def _of_version(self, deployment: Deployment) -> Place | None:
        """A patch, or a generator's element, may be what sets it."""
        version = next(filter(None, deployment.versions), "")
        if not (deployment.pin and version):
            return None
        file, pinned = _place(self._read, deployment.pin)
        setting = re.compile(rf"""[:=]\s*["']?{re.escape(version)}(?![\w.-])""")
        for cited in (deployment.pin, *deployment.cited):
            numbers = [number for number, line in _lines(self._read, cited) if setting.search(line)]
            if numbers:
                from_pin = (n for n in numbers if cited.file == file and n >= pinned)
                return cited.file, next(from_pin, numbers[0])
        return file, pinned


def _file_of(origin: str, deployment: Deployment) -> str:
    """Helm names a chart's file by the chart, and not by its folder."""
    for part in deployment.parts:
        if isinstance(part, Chart):
            path = f"{part.address.reference}/{origin.partition('/')[2]}".removeprefix("./")
            if path in part.address.files:
                return path
    return origin


def _lines(read: Read, cited: Citation) -> _Lines:
    """The numbered lines of the manifest that is cited, or of the whole file if it cannot be told apart."""
    try:
        text = to_utf8(read(cited.file), cited.file).decode()
    except InputError:
        return []
    documents: list[_Lines] = [[]]
    for number, line in enumerate(text.split("\n") if text else (), 1):
        if line.startswith("---"):
            documents.append([])
        else:
            documents[-1].append((number, line.rstrip()))

    def fit(lines: _Lines) -> int:
        wanted = ((r'^(\s*"|)kind', cited.kind, 2), ("name", cited.name, 1))
        body = "\n".join(line for _, line in lines)
        return sum(
            weight
            for key, value, weight in wanted
            if value and re.search(rf"""{key}"?:\s*["']?{re.escape(value)}(?![\w.-])""", body, re.MULTILINE)
        )

    best = max(documents, key=fit)
    return best if fit(best) else [line for lines in documents for line in lines]


def _place(read: Read, cited: Citation) -> Place:
    """Follows the keys as far as the text has them."""
    lines = _lines(read, cited)
    found = next((number for number, line in lines if re.match(r"""\s*["']?kind["']?\s*:""", line)), 1)
    for key in cited.keys:
        pattern = re.compile(rf"""(?<![\w.-]){re.escape(key)}["']?\s*[:={{]""")
        matches = (n for n, (_, line) in enumerate(lines) if pattern.search(line.partition("#")[0]))
        if (position := next(matches, None)) is None:
            break
        found, lines = lines[position][0], lines[position + 1 :]
    return cited.file, found


def _first_difference(old: _Lines, new: _Lines) -> int | None:
    for (_, before), (number, after) in zip(old, new, strict=False):
        if before != after:
            return number
    return new[min(len(old), len(new) - 1)][0] if new and len(old) != len(new) else None
