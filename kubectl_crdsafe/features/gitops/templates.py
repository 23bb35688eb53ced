"""Tells from a chart's text whether its CRDs can depend on `lookup`, or on values that are not known.

Rendering with the real thing to compare would let a chart signal what it had read. So this follows `include`
from the templates that can give a CRD, a Namespace or a release, and looks at what their actions name.
"""

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from kubectl_crdsafe.features.gitops.unknown import ValuePath
from kubectl_crdsafe.releases.chart import chart_files

# The kinds whose coming or going can cost custom resources.
_OWN_KIND = re.compile(
    r"""(?m)(^|[{,]\s*)"?kind"?\s*:\s*["']?(Namespace|HelmRelease|Kustomization|Application(Set)?)\b"""
    r"|kind\W+CustomResourceDefinition\b"
)
_CRD = re.compile(r"kind\W+CustomResourceDefinition\b")
_COMPUTED = re.compile(r"(?<![\w.$])(include|template)\s+(?!\"|\(\s*printf?\s[^\n]*BasePath)")
_HAS_API = re.compile(r'APIVersions\.Has\s+"([\w./-]+)"')
_ACTION = re.compile(r"\{\{(?!-?\s*/\*)(.*?)\}\}", re.DOTALL)
_DEFINE = re.compile(r"\{\{-?\s*define\s+\"([^\"]+)\"")
_QUOTED = re.compile(r'"([^"\n]*)"')
_LOOKUP = re.compile(r"(?<![\w.$\"])lookup\s")
_CHANGES_VALUES = re.compile(r"\b(set|unset|merge|mergeOverwrite)\s+\(?\$?\.Values")
_CONDITION = re.compile(r"""\b(condition|tags)["']?\s*:(.*(?:\n\s*- [\w-]+$)*)""", re.MULTILINE)


class Templates:
    def __init__(self, chart: Path) -> None:
        self._chart = chart

    @cached_property
    def _texts(self) -> dict[str, str]:
        return {str(name): data.decode(errors="replace") for name, data in chart_files(self._chart)}

    def mentions(self, word: str) -> bool:
        return word in self._words

    def apis(self) -> list[str]:
        """Those of which it asks whether the cluster serves them."""
        return sorted({api for text in self._texts.values() for api in _HAS_API.findall(text)})

    def has_lookup(self) -> bool:
        return any("lookup" in text for text in self._texts.values())

    def deciding(self, origins: Iterable[str], values: str) -> str | None:
        """The actions that decide on CRDs, Namespaces and releases, or None if no template can give one.

        `origins` are the templates that are known to give a CRD, as Helm's `# Source` lines name them.
        """
        giving = tuple(origin.rpartition("/templates/")[2] for origin in origins if "/templates/" in origin)
        data = {name: text for name, text in self._texts.items() if _is_data(name)}
        keeps_crds = any("/crds/" not in f"/{name}" and _CRD.search(text) for name, text in data.items())
        deciding, meddling = [_actions(values)] if _OWN_KIND.search(values) else [], []
        for name in self._texts.keys() - data.keys():
            if not ("/_" in name or name.endswith("NOTES.txt")):
                texts = self._reached_from(name)
                # A subchart's values lie under a key of its parent's.
                own_values = ".Values.*" if name.startswith("charts/") else ".Values"
                actions = "".join(map(_actions, texts)).replace(".Values", own_values)
                loads_crds = re.search(r"\.Files\." if keeps_crds else r"(?i)\.Files\.\w+ [^\n]*crd", actions)
                if name.endswith(giving) or loads_crds or any(map(_OWN_KIND.search, texts)):
                    deciding.append(actions)
                elif _CHANGES_VALUES.search(_actions(texts[0])):
                    meddling.append(actions)
        if any(name.startswith("charts/") and _OWN_KIND.search(text) for name, text in self._texts.items()):
            listings = (
                text for name, text in data.items() if name.endswith(("Chart.yaml", "requirements.yaml"))
            )
            switches = (found[2] for text in listings for found in _CONDITION.finditer(text))
            named = (word for each in switches for word in re.findall(r"[\w.-]+", each))
            deciding += (f".Values.*.{word if '.' in word else 'tags'}\n" for word in named)
        actions = "".join(sorted(deciding))
        if re.search(r"\btpl\s", actions):
            actions += "".join(map(_actions, (values, *data.values())))
        return actions + "".join(sorted(meddling) if "Values" in actions else ()) if deciding else None

    def idle_crd_templates(self, origins: Iterable[str], word: str = "") -> list[str]:
        """Those that hold a CRD and `word`, and gave no CRD."""
        giving = tuple(origin.rpartition("/templates/")[2] for origin in origins)
        idle = (name for name in self._texts if not (_is_data(name) or "/_" in name or name.endswith(giving)))
        return [name for name in idle if _CRD.search(self._texts[name]) and word in self._texts[name]]

    def _reached_from(self, template: str) -> list[str]:
        names: set[str] = set()
        texts = [self._texts[template]]
        for text in texts:
            actions = _actions(text)
            # A name that is put together may be any.
            for name in set(self._named if _COMPUTED.search(actions) else _QUOTED.findall(actions)) - names:
                names.add(name)
                texts += self._named.get(name, ())
        return texts

    @cached_property
    def _named(self) -> dict[str, list[str]]:
        """What `include` can name: each `define`, up to the next one."""
        named: dict[str, list[str]] = {}
        for pieces in (_DEFINE.split(text) for name, text in self._texts.items() if not _is_data(name)):
            for name, body in zip(pieces[1::2], pieces[2::2], strict=True):
                named.setdefault(name, []).append(body)
        return named

    @cached_property
    def _words(self) -> set[str]:
        return {word for text in self._texts.values() for word in re.findall(r"[\w-]+", text)}


def looks_up(actions: str) -> bool:
    return bool(_LOOKUP.search(actions))


def reads(actions: str, paths: Iterable[ValuePath]) -> bool:
    """Whether they name a path, a mapping above it, or anything below it."""
    chains = {tuple(found.split(".")[1:]) for found in re.findall(r"\.Values((?:\.[\w*-]+)*)", actions)}
    # Values that are passed on whole may be asked for by any one key.
    is_whole = any(chain in ((), ("*",)) for chain in chains)
    words = {*re.findall(r"\.(\w+)", actions), *_QUOTED.findall(actions)} if is_whole else set()

    def meets(chain: ValuePath, path: ValuePath) -> bool:
        if chain[:1] == ("*",):
            return any(meets(chain[1:], path[start:]) for start in range(len(path)))
        return bool(chain) and chain[: len(path)] == path[: len(chain)]

    return any(not path or words.intersection(path) or any(meets(c, path) for c in chains) for path in paths)


def _is_data(name: str) -> bool:
    return "/templates/" not in f"/{name}"


def _actions(text: str) -> str:
    return "".join(f"{action}\n" for action in _ACTION.findall(text))
