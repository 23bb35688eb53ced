"""The files that Flux's sources hand on: a GitRepository's, and an ArtifactGenerator's copies of those."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

from pathspec import GitIgnoreSpec

from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.gitops import globs
from kubectl_crdsafe.features.gitops.checkout import Checkout, File, folders_above, joined, name_of, parent_of
from kubectl_crdsafe.features.gitops.deployment import USE_RENDERED
from kubectl_crdsafe.features.gitops.fields import Fields

IGNORE_FILE = ".sourceignore"


@lru_cache(maxsize=16)
def archived(whole: Checkout, ignore: str, sparse: tuple[str, ...]) -> Checkout:
    """`ignore` overrules each `.sourceignore`. A sparse checkout goes by prefix, even within a name."""
    prefixes = tuple(entry.removeprefix("./") for entry in sparse) or ("",)
    paths = [path for path in whole.files if path.startswith(prefixes)]
    own = (path for path in paths if path.endswith(IGNORE_FILE) and name_of(path) == IGNORE_FILE)
    rules = {parent_of(file): _patterns(whole.peek(file).decode(errors="replace"), file) for file in own}
    overruling = _patterns(ignore, ".spec.ignore")

    def is_ignored(path: str) -> bool:
        above = (folder for folder in folders_above(path) if folder in rules)
        asked = [(overruling, path), *((rules[folder], path.removeprefix(f"{folder}/")) for folder in above)]
        answers = (patterns.check_file(name).include for patterns, name in asked)
        return next((answer for answer in answers if answer is not None), False)

    if rules or ignore:
        return whole.only(path for path in paths if not is_ignored(path))
    return whole.only(paths) if sparse else whole


def _patterns(text: str, origin: str) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(text.splitlines())
    except ValueError as error:
        raise InputError(f"cannot read {origin}: {error}", "Correct that line.") from None


def alias_in(copy: Fields, key: str) -> tuple[str, str]:
    if not (found := re.fullmatch(r"@([^/]+)/(.*)", copy.required(key))):
        raise InputError(f"{copy.path}.{key} is not of the form @alias/path", "Correct it.")
    return found[1], found[2]


def generated(copies: list[Fields], sources: Mapping[str, Checkout]) -> Checkout:
    """Later copies overwrite earlier ones."""
    files: dict[str, File] = {}
    for copy in copies:
        alias, pattern = alias_in(copy, "from")
        if (strategy := copy.text("strategy", "Overwrite")) != "Overwrite":
            raise InputError(f"the copy strategy {strategy} is not supported", USE_RENDERED)
        target, source = alias_in(copy, "to")[1], sources[alias]
        into = not target or target.endswith("/") or any(path.startswith(f"{target}/") for path in files)
        placed = list(_placed(source, pattern, joined(".", target), into_folder=into))
        if not placed:
            raise InputError(f"{copy.path}.from matches no file", "Correct it.")
        excluded = copy.texts("exclude")
        files |= {to: source.files[path] for path, to in placed if not _is_excluded(path, pattern, excluded)}
    return replace(next(iter(sources.values())), files=files, links=frozenset(), empty_folders=())


def _placed(source: Checkout, pattern: str, target: str, *, into_folder: bool) -> Iterator[tuple[str, str]]:
    """Each file, and its path in the artifact."""
    whole, top = joined(".", pattern), globs.top_of(joined(".", pattern))
    if source.is_file(whole):
        yield whole, joined(target, name_of(whole)) if into_folder else target
        return
    # A folder keeps its name, and `folder/**` loses it. Any other glob keeps the whole path.
    cut = parent_of(top) if top == whole else top if whole == f"{top}/**" else "."
    # For Go, `**` is one name, but a folder that matches is copied whole.
    one_level = whole.replace("**", "*")
    for path in source.files_under(top):
        if any(globs.matches(each, one_level) for each in (path, *folders_above(path))):
            yield path, joined(target, path.removeprefix(f"{cut}/"))


def _is_excluded(path: str, pattern: str, excluded: list[str]) -> bool:
    top = globs.top_of(joined(".", pattern))
    holders = (path, *folders_above(path))[:-1]
    spellings = {form for each in holders for form in (each, each.removeprefix(f"{top}/"), name_of(each))}
    return any(globs.matches(spelling, rule) for rule in excluded for spelling in spellings)
