"""Which files a kustomization builds, and so which objects its patches can reach.

This errs towards too many: an object that is wrongly in reach may be held back, but one that is wrongly out
of reach moves without its patch. A Component has another reach for each kustomization that uses it.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from kubectl_crdsafe.features.convert.files import (
    KUSTOMIZATIONS,
    Checkout,
    Spot,
    documents,
    is_readable,
    text_of,
    within,
)
from kubectl_crdsafe.kube.objects import dig

_KUSTOMIZE = re.compile(r"kustomize\.config\.k8s\.io")
_FILLED_IN = re.compile(r"\$\{.*?\}|\{\{.*?\}\}")
_AS_NAMED = frozenset({("", "")})


@dataclass(frozen=True, eq=False)
class Reach:
    # Each with the prefixes and suffixes that the names in it may have by now.
    files: Mapping[Path, frozenset[tuple[str, str]]] = field(default_factory=dict)
    # The kustomizations that have a hand in it.
    layers: frozenset[Spot] = frozenset()
    # False if there are other objects, as from a chart or a remote base.
    sees_all: bool = True
    # It stands for any folder, since nothing shows which one.
    is_guess: bool = False


OUT_OF_SIGHT = Reach(sees_all=False)


def _joined(reaches: Iterable[Reach]) -> Reach:
    parts = list(dict.fromkeys(reaches))
    files: dict[Path, frozenset[tuple[str, str]]] = {}
    for part in parts:
        for path, affixes in part.files.items():
            files[path] = files.get(path, affixes) | affixes
    layers = frozenset[Spot]().union(*(part.layers for part in parts))
    return Reach(files, layers, all(part.sees_all for part in parts), any(part.is_guess for part in parts))


def entries(top: Spot, *keys: str) -> list[Spot]:
    return [each for key in keys for each in (top / key).items]


def named_by(entry: Spot, top: Spot | None = None) -> Path:
    """In a transformer, a path starts at the kustomization `top` that uses it."""
    return _from((top or entry).path.parent, str(entry.value))


def _from(folder: Path, named: str) -> Path:
    return Path(os.path.realpath(folder / named.replace("\0", "")))


def _is_kustomization(top: Spot) -> bool:
    """People also give that file name to a Kustomization of Flux."""
    stated = str(dig(top.value, "apiVersion"))
    return bool(_KUSTOMIZE.match(stated)) or (top.path.name in KUSTOMIZATIONS and "fluxcd" not in stated)


def is_component(top: Spot) -> bool:
    return bool(dig(top.value, "kind") == "Component")


class Layers:
    def __init__(self, files: Checkout) -> None:
        self.files = files
        self.tops = list(filter(_is_kustomization, files.documents_with(_KUSTOMIZE)))
        self._uses: list[tuple[Spot, Reach]] = []
        self._open = set[Spot]()
        self._built, self._of_folder = cache(self._build), cache(self._walk)
        self._folders_at = cache(self._find_folders)
        for top in self.tops:
            self._of(top)

    def uses(self) -> list[tuple[Spot, Reach]]:
        """Each kustomization with its reach. Ask once the deployers are in, since they use Components too."""
        used = {top for top, _ in self._uses}
        for top in self.tops:
            if top not in used:
                self._build(top, OUT_OF_SIGHT if self.files.is_whole else self.everything)
        return self._uses

    @cached_property
    def everything(self) -> Reach:
        loose = Reach(dict.fromkeys(self.files.paths, _AS_NAMED), is_guess=True)
        return _joined((loose, *map(self._of, self.tops)))

    def plugins(self, entry: Spot) -> tuple[list[Spot], bool]:
        """Those of an entry in a list such as `transformers`, and whether they are all."""
        if isinstance(entry.value, str) and ": " in entry.value:
            return within(entry), is_readable(text_of(entry))
        inner = self._kustomization_in(path := named_by(entry))
        reach = self._of(inner) if inner else self._of_file(path)
        files = {each: self.files.get(each) for each in sorted(reach.files)}
        found = [plugin for each, file in files.items() for plugin in documents(each, file)]
        return found, reach.sees_all and all(map(is_readable, files.values()))

    def at(self, paths: Sequence[str]) -> Reach:
        """What a deployer finds at any of these paths."""
        found = [self._folders_at(path) for path in paths]
        unplaced = [self.everything if each is None else OUT_OF_SIGHT for each in found if not each]
        return _joined((*(self._of_folder(folder) for each in found for folder in each or ()), *unplaced))

    def deployed(self, settings: Spot, paths: Sequence[str], components: Sequence[str]) -> Reach:
        """What a deployer builds from any of these paths, with its own settings on top."""
        found, reach = [self._folders_at(path) for path in paths], self.at(paths)
        folders = [folder for each in found for folder in each or ()]
        for named in components:
            is_plain = all(found) and not _FILLED_IN.search(named)
            places = [_from(folder, named) for folder in folders] if is_plain else self._ending_in(named)
            tops = [top for place in dict.fromkeys(places) if (top := self._kustomization_in(place))]
            used = [self._build(top, reach) for top in tops if is_component(top)]
            reach = _joined((reach, *(used or [OUT_OF_SIGHT])))
        # A deployer adds its components to the folder's kustomization, whose patches then reach theirs.
        tops = [top for folder in folders if components and (top := self._kustomization_in(folder))]
        self._uses += [(top, reach) for top in tops]
        return self._under(settings, reach)

    def _of(self, top: Spot) -> Reach:
        return Reach() if top in self._open or is_component(top) else self._built(top)

    def _build(self, top: Spot, *inherited: Reach) -> Reach:
        """A Component inherits all that its user has gathered before it."""
        self._open.add(top)
        parts = list(inherited)
        parts += [OUT_OF_SIGHT] if any(dig(top.value, key) for key in ("helmCharts", "generators")) else []
        if not is_readable(top.file):
            # A template most likely lists what is in its own folder.
            parts += OUT_OF_SIGHT, *map(self._of_file, self._files_below(top.path.parent))
        for entry in entries(top, "resources", "bases", "components"):
            if (inner := self._kustomization_in(path := named_by(entry))) is None:
                parts.append(self._of_file(path))
            elif is_component(inner) and inner not in self._open:
                parts = [self._build(inner, *parts)]
            else:
                parts.append(self._of(inner))
        self._open.remove(top)
        return self._under(top, _joined(parts))

    def _under(self, top: Spot, reach: Reach) -> Reach:
        """A name may be met before or after it is changed."""
        prefix, suffix = (str((top / key).value or "") for key in ("namePrefix", "nameSuffix"))
        files = {
            path: affixes | {(prefix + before, after + suffix) for before, after in affixes}
            for path, affixes in reach.files.items()
        }
        reach = replace(reach, files=files, layers=reach.layers | {top})
        self._uses.append((top, reach))
        return reach

    def _of_file(self, path: Path) -> Reach:
        return Reach({path: _AS_NAMED}) if self.files.take(path) else OUT_OF_SIGHT

    def _files_below(self, folder: Path) -> list[Path]:
        return [path for path in self.files.paths if path.is_relative_to(folder)]

    def _kustomization_in(self, folder: Path) -> Spot | None:
        paths = (folder / name for name in KUSTOMIZATIONS)
        return next((Spot(path, file, (0,)) for path in paths if (file := self.files.get(path))), None)

    @cached_property
    def _contents(self) -> Mapping[Path, set[Path]]:
        contents = defaultdict(set)
        for path in self.files.paths:
            for inner, folder in zip((path, *path.parents), path.parents, strict=False):
                contents[folder].add(inner)
        return dict(contents)

    def _walk(self, path: Path) -> Reach:
        """Where a folder has no kustomization, Flux takes all that is in it."""
        if top := self._kustomization_in(path):
            return self._of(top)
        inside = self._contents.get(path)
        return _joined(map(self._of_folder, inside)) if inside else Reach({path: _AS_NAMED})

    def _find_folders(self, named: str) -> list[Path] | None:
        """None for any. A path starts at a repository's root, or in an artifact made from a part of it."""
        if not _FILLED_IN.sub("", named).strip("./"):
            return None
        starts = self.files.roots if self.files.is_whole else self._contents
        exact = list(filter(os.path.isdir, (_from(start, named.strip("/")) for start in starts)))
        found = exact or list(self._ending_in(named))
        return found if found or self.files.is_whole else None

    def _ending_in(self, named: str) -> Iterator[Path]:
        steps = [step for step in _FILLED_IN.sub("*", named).split("/") if step.strip(".")]
        # What is filled in may be several steps, or none.
        pattern = re.compile(
            ".*".join(map(re.escape, re.split(r"(?:/?\*/?)+", "/".join(("", *steps))))) + "$"
        )
        return (folder for folder in sorted(self._contents) if pattern.search(folder.as_posix()))
