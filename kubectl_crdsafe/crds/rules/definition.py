"""Changes to a CRD outside its schemas: names, versions, subresources and metadata."""

from collections.abc import Iterator

from kubectl_crdsafe.core.findings import Severity, rule
from kubectl_crdsafe.core.plan import STORAGE_CHANGED_ID
from kubectl_crdsafe.crds.rules.changes import UNKNOWN_CHANGE, Change, Risk, crd_change, from_to
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import Json, dig
from kubectl_crdsafe.kube.values import same_json
from kubectl_crdsafe.schema.diff import normalise_spec
from kubectl_crdsafe.words import some_of

_KNOWN_IN_SPEC = ("group", "scope", "names", "versions", "conversion")
_KNOWN_IN_NAMES = ("kind", "plural", "singular", "listKind", "shortNames", "categories")
_KNOWN_IN_VERSION = (
    *("name", "served", "storage", "deprecated", "deprecationWarning"),
    *("subresources", "additionalPrinterColumns", "selectableFields"),
)

STORAGE_CHANGED = rule(
    STORAGE_CHANGED_ID,
    Severity.WARN,
    "Another version becomes the storage version",
    """Each object moves to it at its next write. From then on the server refuses any CRD that lacks it,
    so going back takes a migration.""",
)
CONVERSION_CHANGED = rule(
    "conversion-changed",
    Severity.WARN,
    "The conversion between versions differs",
    "What a webhook does to an object cannot be predicted, so it is listed as unchecked.",
)


def definition_changes(live: Crd, desired: Crd) -> Iterator[Change]:
    old, new = normalise_spec(live.spec), normalise_spec(desired.spec)
    yield from _name_changes(old, new)
    for name in {**old["versions"], **new["versions"]}:
        yield from _version_changes(name, old["versions"].get(name), new["versions"].get(name))
    if live.storage_version != desired.storage_version:
        message = f"storage moves from {live.storage_version} to {desired.storage_version}"
        yield crd_change(STORAGE_CHANGED, message, desired.storage_version)
    if old["conversion"] != new["conversion"]:
        was, now = _converter(old["conversion"]), _converter(new["conversion"])
        message = f"conversion moves from {was} to {now}" if was != now else f"the settings of {now} change"
        yield crd_change(CONVERSION_CHANGED, message)
    yield from _unknown_changes("spec", old, new, _KNOWN_IN_SPEC)


IMMUTABLE_CHANGED = rule(
    "immutable-field-changed",
    Severity.BLOCK,
    "The scope, kind or group differs",
    "The server refuses to change these. Replace the CRD, and bring its objects over with `restore --into`.",
    waivable=False,
)
NAMES_CHANGED = rule(
    "names-changed",
    Severity.WARN,
    "A short name, category, singular or list kind is gone",
    "Scripts and clients that use the old name will fail. A name that is only added is information.",
)


def _name_changes(old: Json, new: Json) -> Iterator[Change]:
    for keys in ("scope",), ("group",), ("names", "kind"), ("names", "plural"):
        if (was := dig(old, *keys)) != (now := dig(new, *keys)):
            message = f"the {keys[-1]} changes {from_to(was, now)}"
            yield crd_change(IMMUTABLE_CHANGED, message, risk=Risk.NOTABLE)
    same_kind = old["names"]["kind"] == new["names"]["kind"]
    for key in "singular", "listKind":
        if same_kind and (was := old["names"][key]) != (now := new["names"][key]):
            yield crd_change(NAMES_CHANGED, f"the {key} changes {from_to(was, now)}")
    for key in "shortNames", "categories":
        was, now = set(old["names"].get(key, ())), set(new["names"].get(key, ()))
        if was - now:
            yield crd_change(NAMES_CHANGED, f"{key} loses {some_of(sorted(was - now))}")
        if now - was:
            yield crd_change(NAMES_CHANGED, f"{key} gains {some_of(sorted(now - was))}", risk=Risk.HARMLESS)
    yield from _unknown_changes("spec.names", old["names"], new["names"], _KNOWN_IN_NAMES)


VERSION_ADDED = rule(
    "version-added", Severity.INFO, "A version is new, or is now served", "Clients may start to use it."
)
VERSION_REMOVED = rule(
    "version-removed",
    Severity.WARN,
    "A version is removed",
    "Clients and manifests that use it will fail. Its objects stay readable at the other versions.",
)
VERSION_UNSERVED = rule(
    "version-unserved",
    Severity.WARN,
    "A version is no longer served",
    "To clients, that is the same as removing it.",
)
VERSION_DEPRECATED = rule(
    "version-deprecated",
    Severity.INFO,
    "A version's deprecation changed",
    "Clients of a deprecated version get a warning with each request.",
)


def _version_changes(name: str, old: Json | None, new: Json | None) -> Iterator[Change]:
    if old is None:
        yield crd_change(VERSION_ADDED, f"{name} is new", name)
    elif new is None:
        risk = None if old["served"] else Risk.HARMLESS
        yield crd_change(VERSION_REMOVED, f"{name} is removed", name, risk)
    else:
        if old["served"] != new["served"]:
            named, state = (VERSION_ADDED, "now") if new["served"] else (VERSION_UNSERVED, "no longer")
            yield crd_change(named, f"{name} is {state} served", name)
        if any(old.get(key) != new.get(key) for key in ("deprecated", "deprecationWarning")):
            state = "deprecated" if new.get("deprecated") else "not deprecated"
            yield crd_change(VERSION_DEPRECATED, f"{name} is {state}", name)
        yield from _endpoint_changes(name, old, new)
        yield from _unknown_changes(f"spec.versions[{name}]", old, new, _KNOWN_IN_VERSION, name)


SUBRESOURCE_CHANGED = rule(
    "subresource-changed",
    Severity.WARN,
    "The `status` or `scale` subresource changed",
    """Switching `status` on or off changes how a controller must write it. Autoscalers need `scale`;
    adding that is information only.""",
)
COLUMNS_CHANGED = rule(
    "printer-columns-changed", Severity.INFO, "The columns of `kubectl get` differ", "Objects are unaffected."
)
SELECTORS_CHANGED = rule(
    "selectable-fields-changed",
    Severity.WARN,
    "A selectable field is gone",
    "Lists and watches that select on it will fail. One that is only added is information.",
)


def _endpoint_changes(name: str, old: Json, new: Json) -> Iterator[Change]:
    before, after = old.get("subresources", {}), new.get("subresources", {})
    for key in {**before, **after}:
        if before.get(key) != after.get(key):
            verb = "gains" if key not in before else "changes" if key in after else "loses"
            risk = Risk.HARMLESS if (key, verb) == ("scale", "gains") else None
            yield crd_change(SUBRESOURCE_CHANGED, f"{name} {verb} the {key} subresource", name, risk)
    if old.get("additionalPrinterColumns") != new.get("additionalPrinterColumns"):
        yield crd_change(COLUMNS_CHANGED, f"the printer columns of {name} change", name)
    was, now = ({field.get("jsonPath") for field in side.get("selectableFields", ())} for side in (old, new))
    for path in sorted(was ^ now, key=str):
        state, risk = ("now", Risk.HARMLESS) if path in now else ("no longer", None)
        yield crd_change(SELECTORS_CHANGED, f"{path} is {state} selectable", name, risk, path=str(path))


def _converter(conversion: Json) -> str:
    config = dig(conversion, "webhook", "clientConfig")
    if conversion["strategy"] != "Webhook" or not config:
        return str(conversion["strategy"])
    service = config.get("service") or {}
    return "the webhook at " + (config.get("url") or f"{service.get('namespace')}/{service.get('name')}")


def _unknown_changes(
    where: str, old: Json, new: Json, known: tuple[str, ...], version: str = ""
) -> Iterator[Change]:
    for key in sorted((old.keys() | new.keys()).difference(known)):
        if not same_json(old.get(key), new.get(key)):
            message = f"the CRD's {where}.{key} changes {from_to(old.get(key), new.get(key))}"
            yield crd_change(UNKNOWN_CHANGE, message, version, Risk.OPAQUE, path=f".{where}.{key}")


METADATA_CHANGED = rule(
    "metadata-changed", Severity.INFO, "The CRD's labels or annotations differ", "Objects are unaffected."
)


def metadata_changes(live: Crd, desired: Crd) -> Iterator[Change]:
    """Only what the source sets counts: labels that others added are theirs."""
    marks = ("label", live.labels, desired.labels), ("annotation", live.annotations, desired.annotations)
    for noun, old, new in marks:
        for key, value in new.items():
            if old.get(key) != value:
                yield crd_change(METADATA_CHANGED, f"the {noun} {key} changes {from_to(old.get(key), value)}")
