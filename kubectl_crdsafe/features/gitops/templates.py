"""Tells from a chart's text whether its CRDs can depend on `lookup`, or on values that are not known.

Rendering with the real thing to compare would let a chart signal what it had read. So this follows `include`
from the templates that can give a CRD, a Namespace or a release, and looks at what their actions name.
"""

import re
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path

from kubectl_crdsafe.releases.chart import chart_files

# The kinds whose coming or going can cost custom resources.
_OWN_KIND = re.compile(
    r"""(?m)(^|[{,]\s*)"?kind"?\s*:\s*["']?(Namespace|HelmRelease|Kustomization|Application(Set)?)\b"""
    r"|kind\W+CustomResourceDefinition\b"
)
_ACTION = re.compile(r"\{\{(?!-?\s*/\*)(.*?)\}\}", re.DOTALL)
_DEFINE = re.compile(r"\{\{-?\s*define\s+\"([^\"]+)\"")
_QUOTED = re.compile(r'"([^"\n]*)"')
_LOOKUP = re.compile(r"(?<![\w.$\"])lookup\s")
_CHANGES_VALUES = re.compile(r"\b(set|unset|merge|mergeOverwrite)\s+\(?\$?\.Values")
_CONDITION = re.compile(r"""\b(condition|tags)["']?\s*:(.*(?:\n\s*- [\w-]+$)*)""", re.MULTILINE)


class Templates:
    """`origins` are the templates that are known to give a CRD, as Helm's `# Source` lines name them."""

    def __init__(self, chart: Path) -> None:
        self._chart = chart

    @cached_property
    def _texts(self) -> dict[str, str]:
        return {str(name): data.decode(errors="replace") for name, data in chart_files(self._chart)}

    def mentions(self, word: str) -> bool:
        return word in self._words

    def may_look_up(self, origins: Iterable[str], values: str) -> bool:
        if not (_LOOKUP.search(values) or any("lookup" in text for text in self._texts.values())):
            return False
        actions = self._deciding(origins)
        if re.search(r"\btpl\s", actions):
            given = (text for name, text in self._texts.items() if _is_data(name) and "{{" in text)
            actions += "".join(map(_actions, (values, *given)))
        return bool(
            _LOOKUP.search(actions) or (_LOOKUP.search(_actions(values)) and _OWN_KIND.search(values))
        )

    def may_read(self, origins: Iterable[str], keys: Collection[str] | None) -> bool:
        """With None for `keys`, any value at all."""
        actions = self._deciding(origins)
        if any(name.startswith("charts/") and _OWN_KIND.search(text) for name, text in self._texts.items()):
            listings = (t for name, t in self._texts.items() if name.endswith(("Chart.yaml", "ments.yaml")))
            switches = (found[2] for text in listings for found in _CONDITION.finditer(text))
            actions += "".join(f" .Values.{word}" for s in switches for word in re.findall(r"[\w.-]+", s))
        if keys is None:
            return "Values" in actions
        return any(re.search(rf'\.{re.escape(key)}\b|"{re.escape(key)}"', actions) for key in keys)

    def idle_crd_templates(self, origins: Iterable[str]) -> list[str]:
        """Its own templates that hold a CRD and gave none."""
        giving = {origin.partition("/")[2] for origin in origins}
        own = (name for name in self._texts if name.startswith("templates/") and name not in giving)
        return [n for n in own if "/_" not in n and "CustomResourceDefinition" in self._texts[n]]

    def _deciding(self, origins: Iterable[str]) -> str:
        """The actions that such a template runs."""
        giving = tuple(origin.rpartition("/templates/")[2] for origin in origins if "/templates/" in origin)
        deciding, meddling = [], []
        for name in self._texts:
            if not (_is_data(name) or "/_" in name or name.endswith("NOTES.txt")):
                texts = self._reached_from(name)
                actions = "".join(map(_actions, texts))
                loads_crds = re.search(r"(?i)\.Files\.\w+ [^\n]*crd", actions)
                if name.endswith(giving) or loads_crds or any(map(_OWN_KIND.search, texts)):
                    deciding.append(actions)
                elif _CHANGES_VALUES.search(_actions(texts[0])):
                    meddling.append(actions)
        return "".join(deciding + meddling) if deciding else ""

    def _reached_from(self, template: str) -> list[str]:
        names: set[str] = set()
        texts = [self._texts[template]]
        for text in texts:
            for name in set(_QUOTED.findall(_actions(text))) - names:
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


def _is_data(name: str) -> bool:
    return "/templates/" not in f"/{name}"


def _actions(text: str) -> str:
    return "".join(f"{action}\n" for action in _ACTION.findall(text))
