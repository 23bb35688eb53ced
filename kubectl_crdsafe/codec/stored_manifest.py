"""Reads and edits a release's manifest as Helm reads it: a document at a time.

Helm decides what to patch and to delete from the manifest that it has stored, so an edit here changes what
it does next. A document that an edit does not concern stays as it is, to the byte.
"""

import base64
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from kubectl_crdsafe.codec.yaml_dump import dump_documents
from kubectl_crdsafe.codec.yaml_load import load_documents
from kubectl_crdsafe.kube.crd import is_crd
from kubectl_crdsafe.kube.markers import DEFAULT_KEEP, KEEP, KEPT_BY_DEFAULT, RESOURCE_POLICY, is_kept
from kubectl_crdsafe.kube.objects import CRDS, Json, ObjectName, annotations_of, dig, flattened, list_items

_BEFORE_SEPARATOR = re.compile(r"^(?=---\s)", re.MULTILINE)
_SOURCE_LINE = re.compile(r"^# Source: .*\n", re.MULTILINE)
_LINES = re.compile(r".*\n|.+")
_HIDDEN = "# hidden by crdsafe: "
_STANDS_IN_FOR = "# crdsafe has put this in place of: "
_CHARTS_POLICY = "crdsafe/charts-resource-policy"


def spared_crds(manifest: str) -> set[str]:
    """The CRDs that the chart has uninstall leave: by any resource policy, which for a list is the list's."""
    tops = (
        top for text in _BEFORE_SEPARATOR.split(without_default_keep(manifest)) for top in _with_crds(text)
    )
    spared = (top for top in tops if RESOURCE_POLICY in annotations_of(top))
    return {ObjectName.of(found).name for top in spared for found in flattened(top) if is_crd(found)}


def keeping(manifest: str, names: Collection[str]) -> str:
    """`manifest` with these CRDs marked to be kept."""
    return _edited(manifest, names, lambda crd: _annotate(crd, {**KEEP, KEPT_BY_DEFAULT: None}))


def sparing(manifest: str, names: Collection[str]) -> str:
    """`manifest` with each of these CRDs in a `List` that is marked to be kept, so that uninstall leaves it.

    A mark on the CRD itself would have the next upgrade remove the live one, as the chart does not state it.
    """
    due = set(names) - spared_crds(manifest)

    def wrapped(found: Json) -> Json:
        if not _crds_among([found], due):
            return found
        return {"apiVersion": "v1", "kind": "List", "metadata": {"annotations": dict(KEEP)}, "items": [found]}

    def edited(text: str) -> str:
        tops = _with_crds(text)
        if not _crds_among(tops, due):
            return text
        return _in_place_of(
            text, [wrapped(_with_list_marks(item, top)) for top in tops for item in flattened(top)]
        )

    return _with_each_document(manifest, edited)


def keeping_by_default(manifest: str) -> str:
    """`manifest` with every CRD marked to be kept, in a way that `without_default_keep` can undo."""

    def keep(crd: Json) -> None:
        if not is_kept(crd):
            _annotate(crd, {**DEFAULT_KEEP, _CHARTS_POLICY: annotations_of(crd).get(RESOURCE_POLICY)})

    return _edited(manifest, None, keep)


def without_default_keep(manifest: str) -> str:
    def undo(crd: Json) -> None:
        if KEPT_BY_DEFAULT in (marks := annotations_of(crd)):
            _annotate(
                crd, {RESOURCE_POLICY: marks.get(_CHARTS_POLICY), KEPT_BY_DEFAULT: None, _CHARTS_POLICY: None}
            )

    return _edited(manifest, None, undo) if KEPT_BY_DEFAULT in manifest else manifest


def with_policies(manifest: str, policies: Iterable[Sequence[str]]) -> str:
    """Each of `policies` is an object's kind, namespace and name as stated, and its resource policy."""
    wanted = {(kind, ObjectName(namespace, name)): policy for kind, namespace, name, policy in policies}

    def marked(found: Json) -> Json:
        found, key = dict(found), (str(found.get("kind")), ObjectName.of(found))
        if key in wanted and RESOURCE_POLICY not in annotations_of(found):
            _annotate(found, {RESOURCE_POLICY: wanted[key]})
        return found

    return _with_each_object(manifest, [(kind, name.name) for kind, name in wanted], marked)


def with_ca_bundles(manifest: str, bundles: Mapping[str, str]) -> str:
    def replace_ca(crd: Json) -> None:
        if config := dig(crd, "spec", "conversion", "webhook", "clientConfig"):
            config["caBundle"] = bundles[crd["metadata"]["name"]]

    return _edited(manifest, bundles, replace_ca)


def hiding(manifest: str, names: Collection[str]) -> str:
    """`manifest` with these CRDs commented out, so that Helm does not know of them."""

    def hidden(text: str) -> str:
        if not _crds_among(_with_crds(text), names):
            return text
        return "".join(line if line.startswith("---") else _HIDDEN + line for line in _LINES.findall(text))

    return _with_each_document(_out_of_lists(manifest, names), hidden)


def without_hiding(manifest: str) -> str:
    return "".join(line.removeprefix(_HIDDEN) for line in _LINES.findall(manifest))


def deploys_the_same(one: str, other: str) -> bool:
    """Whether two manifests differ in no more than how crdsafe has kept their CRDs from Helm."""

    def unmarked(manifest: str) -> str:
        marks = dict.fromkeys((RESOURCE_POLICY, KEPT_BY_DEFAULT, _CHARTS_POLICY))
        return _edited(without_stand_ins(without_hiding(manifest)), None, lambda crd: _annotate(crd, marks))

    return one == other or unmarked(one) == unmarked(other)


def with_versions(manifest: str, versions: Mapping[str, list[Json]]) -> str:
    """`manifest` with `spec.versions` replaced in the CRDs named."""
    return _edited(
        manifest, versions, lambda crd: crd["spec"].update(versions=versions[crd["metadata"]["name"]])
    )


def swapping_conversions(
    manifest: str, conversions: Mapping[str, Json | None]
) -> tuple[str, dict[str, Json]]:
    """`manifest` with `spec.conversion` replaced in the CRDs named, and the blocks that were there."""
    replaced = {}

    def swap(crd: Json) -> None:
        name = crd["metadata"]["name"]
        replaced[name] = crd["spec"].pop("conversion", None)
        crd["spec"] |= {"conversion": conversions[name]} if conversions[name] else {}

    return _edited(manifest, conversions, swap), replaced


def with_api_versions(manifest: str, moves: Mapping[tuple[str, str], str | None]) -> str:
    """`moves` gives, by apiVersion and kind, the new apiVersion, or None to drop the object."""

    def moved(found: Json) -> Json | None:
        key = str(found.get("apiVersion")), str(found.get("kind"))
        if key not in moves:
            return found
        return found | {"apiVersion": moves[key]} if moves[key] else None

    return _with_each_object(manifest, moves, moved)


def with_stand_ins(manifest: str, pairs: Collection[tuple[Json, Json]]) -> str:
    """Each pair is an object of the manifest, and the one to take its place until `without_stand_ins`."""
    words = [(old["kind"], ObjectName.of(old).name) for old, _ in pairs]

    def edited(text: str) -> str:
        new = _with_each_object(text, words, lambda found: next((n for o, n in pairs if o == found), found))
        return text if new == text else f"{new}{_STANDS_IN_FOR}{base64.b64encode(text.encode()).decode()}\n"

    return _with_each_document(manifest, edited)


def without_stand_ins(manifest: str) -> str:
    def original(text: str) -> str:
        found = re.search(rf"^{_STANDS_IN_FOR}(\S+)$", text, re.MULTILINE)
        return base64.b64decode(found[1]).decode() if found else text

    return _with_each_document(manifest, original) if _STANDS_IN_FOR in manifest else manifest


def including(manifest: str, crds: list[Json]) -> str:
    return f"{manifest.rstrip()}\n---\n{dump_documents(crds)}"


def _with_each_document(manifest: str, edit: Callable[[str], str]) -> str:
    return "".join(map(edit, _BEFORE_SEPARATOR.split(manifest)))


def _with_each_object(
    manifest: str, words: Collection[tuple[str, str]], edit: Callable[[Json], Json | None]
) -> str:
    """Reads only the documents that hold both `words` of a pair. An object that becomes None is dropped."""

    def whole(found: Json) -> Json | None:
        if (items := list_items(found)) is None:
            return edit(found)
        kept = list(filter(None, map(whole, items)))
        return found if kept == items else found | {"apiVersion": "v1", "kind": "List", "items": kept}

    def edited(text: str) -> str:
        if not any(one in text and other in text for one, other in words):
            return text
        tops = [top for top in load_documents(text, "the release's manifest") if isinstance(top, dict)]
        kept = list(filter(None, map(whole, tops)))
        return text if kept == tops else _in_place_of(text, kept)

    return _with_each_document(manifest, edited)


def _in_place_of(text: str, documents: list[Json]) -> str:
    source = "".join(_SOURCE_LINE.findall(text)[:1])
    return f"---\n{source}{dump_documents(documents)}" if documents else ""


def _edited(manifest: str, names: Collection[str] | None, edit: Callable[[Json], None]) -> str:
    """Edits the CRDs named, or with None all."""
    pieces = []
    for text in _BEFORE_SEPARATOR.split(manifest):
        found = [_with_list_marks(item, top) for top in _with_crds(text) for item in flattened(top)]
        chosen = _crds_among(found, names)
        for crd in chosen:
            edit(crd)
        pieces.append(_in_place_of(text, found) if chosen else text)
    return "".join(pieces)


def _with_list_marks(item: Json, top: Json) -> Json:
    """An item that leaves its list must carry what the list told Helm, such as that it is a hook."""
    if item is not top:
        told = {key: value for key, value in annotations_of(top).items() if key.startswith("helm.sh/")}
        _annotate(item, told)
    return item


def _out_of_lists(manifest: str, names: Collection[str]) -> str:
    def apart(text: str) -> str:
        in_list = any(list_items(top) is not None for top in _with_crds(text))
        return _edited(text, names, lambda _: None) if in_list else text

    return _with_each_document(manifest, apart)


def _crds_among(documents: list[Json], names: Collection[str] | None) -> list[Json]:
    crds = (found for top in documents for found in flattened(top) if is_crd(found))
    return [crd for crd in crds if names is None or ObjectName.of(crd).name in names]


def _annotate(manifest: Json, marks: Mapping[str, str | None]) -> None:
    """Sets them, or with None removes them."""
    annotations = {key: value for key, value in annotations_of(manifest).items() if key not in marks}
    annotations |= {key: value for key, value in marks.items() if value is not None}
    metadata = {key: value for key, value in (manifest.get("metadata") or {}).items() if key != "annotations"}
    manifest["metadata"] = metadata | ({"annotations": annotations} if annotations else {})


def _with_crds(text: str) -> list[Json]:
    found = load_documents(text, "the release's manifest") if CRDS.kind in text else []
    return [top for top in found if isinstance(top, dict)]
