"""A checkout as Flux's source-controller hands it on."""

from pathlib import PurePosixPath

from pathspec import GitIgnoreSpec

from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.gitops.read.checkout import Checkout, joined


class FluxFiles(Checkout):
    """Without what a `.sourceignore` leaves out, or `ignore`, which is a GitRepository's and overrules it."""

    def __init__(self, whole: Checkout, ignore: str = "") -> None:
        super().__init__(whole.root, whole.scratch)
        self._whole, self._ignore = whole, _patterns(ignore, ".spec.ignore")
        self._by_folder: dict[PurePosixPath, GitIgnoreSpec] = {}

    def is_file(self, path: str) -> bool:
        return super().is_file(path) and not self._is_ignored(PurePosixPath(path))

    def children(self, folder: str) -> list[tuple[str, bool]]:
        return [
            (path, is_folder)
            for path, is_folder in super().children(folder)
            if is_folder or not self._is_ignored(PurePosixPath(path))
        ]

    def _is_ignored(self, file: PurePosixPath) -> bool:
        asked = [
            (self._ignore, file),
            *((self._in(above), file.relative_to(above)) for above in file.parents),
        ]
        answers = (patterns.check_file(str(path)).include for patterns, path in asked)
        return next((answer for answer in answers if answer is not None), False)

    def _in(self, folder: PurePosixPath) -> GitIgnoreSpec:
        if folder not in self._by_folder:
            file = joined(str(folder), ".sourceignore")
            data = self._whole.read(file) if self._whole.is_file(file) else b""
            self._by_folder[folder] = _patterns(data.decode(errors="replace"), file)
        return self._by_folder[folder]


def _patterns(text: str, origin: str) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(text.splitlines())
    except ValueError as error:
        raise InputError(f"cannot read {origin}: {error}", "Correct that line.") from None
