"""Converts the objects under some paths, and the patches that go with them.

A patch whose object has moved without it stops matching, often in silence. So an object and its patches
change together, or are all left. With a chart no cluster is read, and the result is the same anywhere.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kubectl_crdsafe.clients.discovery import discover
from kubectl_crdsafe.codec.editable import UNEDITABLE, Editable
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.crds.live import named_crds
from kubectl_crdsafe.crds.rules.provenance import winning_copy
from kubectl_crdsafe.errors import ExitCode, InputError
from kubectl_crdsafe.features.convert import deployers, mentions
from kubectl_crdsafe.features.convert.bodies import patched
from kubectl_crdsafe.features.convert.destinations import Destinations
from kubectl_crdsafe.features.convert.files import (
    Checkout,
    Spot,
    is_manifest,
    objects_in,
    read_files,
    shown,
    text_of,
)
from kubectl_crdsafe.features.convert.layers import Layers
from kubectl_crdsafe.features.convert.patches import Patch, patches_in
from kubectl_crdsafe.features.convert.rules import miss, rules_in
from kubectl_crdsafe.features.convert.selectors import (
    disturbs_others,
    follow,
    is_base,
    named_kinds,
    sets_lost_field,
)
from kubectl_crdsafe.features.convert.shapes import SIGNED, Converted, Converter
from kubectl_crdsafe.features.convert.stacks import Stacks
from kubectl_crdsafe.features.convert.targets import Targets
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import is_built_in
from kubectl_crdsafe.kube.objects import Json, ObjectName, dig, group_version_of
from kubectl_crdsafe.kube.values import same_json
from kubectl_crdsafe.releases.request import SourceRequest, load_offline
from kubectl_crdsafe.releases.source import Source
from kubectl_crdsafe.releases.survey import require_rewritten_crds
from kubectl_crdsafe.words import counted, some_of

_BY_HAND = "Change it by hand."
_FIX_THE_BUILD = "Correct it or the patches of that build, and run this again."


@dataclass(frozen=True, order=True)
class Remark:
    file: str
    line: int
    message: str
    way_on: str = ""


@frozen
class Conversion:
    # The old and the new content of each file that changes.
    files: Mapping[Path, tuple[bytes, bytes]]
    converted: int
    current: int
    left: Sequence[Remark]
    warnings: Sequence[Remark]
    # What is true of the run as a whole.
    notes: Sequence[str]

    @property
    def exit_code(self) -> int:
        return ExitCode.BLOCKED if self.left else ExitCode.OK


def convert(
    invocation: Invocation, paths: Sequence[str], chart: SourceRequest | None, earlier: SourceRequest | None
) -> Conversion:
    """Writes nothing."""
    files = read_files(paths)
    return Workspace(files, _converter(invocation, chart, earlier)).conversion(
        "chart" if chart else "cluster"
    )


def _converter(
    invocation: Invocation, chart: SourceRequest | None, earlier: SourceRequest | None
) -> Converter:
    policy = invocation.policy
    source, baseline = load_offline(chart or SourceRequest(), earlier or SourceRequest())
    if chart:
        if not (crds := _crds_of(source)):
            raise InputError(
                "with these values, the chart has no CRD",
                "Set the value that turns its CRDs on, or name the chart that holds them.",
            )
        require_rewritten_crds(policy, source)
        resources = tuple(crd.resource(version) for crd in crds for version in crd.served_versions)
    else:
        named_crds(invocation.cluster, {rewrite.crd for rewrite in policy.rewrites if rewrite.one_off})
        resources = discover(invocation.cluster).resources

    def of_kind(kind: str) -> list[Crd]:
        if chart:
            return [crd for crd in crds if crd.kind == kind]
        names = {
            each.qualified_name for each in resources if each.kind == kind and not is_built_in(each.group)
        }
        return list(invocation.cluster.crds(sorted(names)).values())

    destinations = Destinations(resources, of_kind, _crds_of(baseline), policy, is_chart=chart is not None)
    return Converter(destinations, policy, None if chart else invocation.cluster.minor, invocation.suggest)


def _crds_of(source: Source) -> list[Crd]:
    names = sorted({crd.name for crd in source.crds})
    return [winning_copy([crd for crd in source.crds if crd.name == name]) for name in names]


def _is_signed(file: Editable) -> bool:
    """The signature covers the whole file, with the items of a List and the inline patches of a deployer."""
    return any(dig(value, "sops", "mac") for value in file.values)


class Workspace:
    """Each object and each patch is either left, with a reason, or has changes, which may be none."""

    def __init__(self, checkout: Checkout, converter: Converter) -> None:
        layers = Layers(checkout)
        # This comes first, since it adds the files that only a kustomization shows to be manifests.
        self._patches = patches_in(layers)
        self._rules = list(rules_in(layers, self._patches))
        self._targets = Targets(layers, [*self._patches, *self._rules])
        self._files, self._seen, self._converter = checkout.given, checkout.seen, converter
        self._tops = [
            Spot(path, file, (part.index + index,))
            for path, file in self._files.items()
            for part in file.parts
            if not mentions.is_joined(part.text)
            for index in range(len(part.values))
        ]
        bodies = {body for patch in self._patches for body in patch.bodies}
        self._objects = [found for top in self._tops for found in objects_in(top) if found not in bodies]
        known = dict.fromkeys(spot for spot in self._objects if converter.destination(spot.value))
        self._kinds = {spot.value["kind"] for spot in known}
        self._patches_of: dict[Spot, list[Patch]] = defaultdict(list)
        for patch in (*self._patches, *self._rules):
            selected = self._targets.of(patch, given=True, kinds=self._kinds)
            patch.bases = [
                spot for spot in selected if spot in known and is_base(patch, spot.value, converter)
            ]
        for patch in self._patches:
            for base in patch.bases:
                self._patches_of[base].append(patch)
        self._results = {spot: found for spot in known if (found := self._convert(spot))}
        self._left: dict[Spot | Patch, tuple[str, str]] = {}
        self._changes: dict[Spot | Patch, dict[Spot, Any]] = {}
        for spot, found in self._results.items():
            if found.doubt:
                self._left[spot] = found.doubt, found.way_on
            elif not same_json(found.manifest, spot.value):
                self._changes[spot] = {spot: found.manifest}
        for spot in self._objects:
            if spot not in self._results and (lack := converter.destinations.lack(spot.value)):
                self._left[spot] = lack
        stacks = Stacks(layers)
        for base, patches in self._patches_of.items():
            self._check_builds(base, stacks.replay(base, patches))
        self._follow_all()
        signed = {path for path, file in self._files.items() if _is_signed(file)}
        for owner, changes in list(self._changes.items()):
            if any(spot.path in signed for spot in changes):
                self._leave(owner, *SIGNED)

    def _check_builds(self, base: Spot, builds: Sequence[tuple[Spot, Json]]) -> None:
        """Required fields and CEL rules can be judged only once all the patches of a build are applied."""
        patches = self._patches_of[base]
        if base not in self._changes or any(patch.may_set_anything for patch in patches):
            return
        for top, whole in builds:
            found = self._converter.convert_patched(whole) if is_manifest(whole) else None
            # Any other doubt is that of a patch, which is named for it.
            if found and not found.doubt and (doubt := self._converter.misfit(whole, found.manifest)):
                self._leave(base, f"as {shown(top.path)} builds it, {doubt}", _FIX_THE_BUILD)
                return

    def _follow_all(self) -> None:
        for patch in (*self._patches, *self._rules):
            patch.bases = [base for base in patch.bases if base in self._results]
        for patch in sorted(self._patches, key=lambda each: len(each.reach.layers)):
            self._follow(patch)
        due = {spot: value for changes in self._changes.values() for spot, value in changes.items()}
        for patch in self._patches:
            if patch not in self._left and (
                doubt := disturbs_others(patch, due, self._results, self._targets)
            ):
                self._leave(patch, *doubt)

    def _matters(self, patch: Patch) -> bool:
        """Whether it is given, or may be for a given object. A deployer's path may be to a copy of these."""
        if patch.bases or any(spot.path in self._files for spot in (patch.spot, *patch.bodies)):
            return True
        kinds = (to.crd.kind for to in named_kinds(patch, self._converter))
        return not patch.reach.files and not self._kinds.isdisjoint(kinds)

    def _follow(self, patch: Patch) -> None:
        if not (self._matters(patch) or any(each in self._changes for each in patch.earlier)):
            return
        if doubt := follow(patch, self._results, self._targets, self._converter):
            self._left[patch] = doubt
        elif outside := [spot.path for spot in patch.changes if spot.path not in self._files]:
            self._left[patch] = f"{shown(outside[0])} has to change, and was not given", "Give that too."
        elif patch.changes:
            self._changes[patch] = patch.changes
        elif doubt := sets_lost_field(patch, self._targets, self._converter):
            self._left[patch] = doubt

    def _convert(self, spot: Spot) -> Converted | None:
        """A base may lack what its overlays add."""
        found = self._converter.convert(spot.value)
        if not (found and found.doubt and (patches := self._patches_of.get(spot))):
            return found
        wholes = [patched(spot.value, patch.bodies) for patch in patches]
        wholes.append(patched(spot.value, (body for patch in patches for body in patch.bodies)))
        judged = (self._converter.convert(whole) for whole in wholes if is_manifest(whole))
        is_completed = any(each and not each.doubt for each in judged)
        return self._converter.convert(spot.value, is_partial=True) if is_completed else found

    def conversion(self, wanted_by: str) -> Conversion:
        while True:
            self._hold_together()
            contents, refused = self._edited()
            if not refused:
                break
            for owner in refused:
                self._leave(owner, UNEDITABLE, _BY_HAND)
        left = [
            self._remark(owner, f"is left: {doubt}", way_on) for owner, (doubt, way_on) in self._left.items()
        ]
        warnings = {
            self._remark(owner, f"is converted, but {warning}")
            for owner in self._changes
            for warning in (owner if isinstance(owner, Patch) else self._results[owner]).warnings
        }
        current = [spot for spot in self._results if spot not in self._left and spot not in self._changes]
        return Conversion(
            {path: (self._files[path].data, data) for path, data in contents.items()},
            sum(isinstance(owner, Spot) for owner in self._changes),
            len(current),
            sorted({*left, *self._mentions()}),
            sorted(warnings),
            list(self._notes(wanted_by)),
        )

    def _leave(self, owner: Spot | Patch, doubt: str, way_on: str = "") -> None:
        self._changes.pop(owner, None)
        self._left[owner] = doubt, way_on

    def _hold_together(self) -> None:
        count = -1
        while count != (count := len(self._left)):
            # One file may be the patch of several kustomizations, and so has to stay for all.
            staying = {
                body: held
                for patch in self._patches
                for held in (*patch.earlier, *patch.bases, patch)
                if held in self._left
                for body in (patch.spot, *patch.bodies)
            }
            for patch in self._patches:
                spots = (patch.spot, *patch.changes) if patch in self._changes else ()
                if cause := next((staying[spot] for spot in spots if spot in staying), None):
                    self._leave(patch, f"it has to change together with {self._where(cause)}")
                for other in (*patch.bases, *patch.earlier) if patch in self._left else ():
                    if other in self._changes:
                        self._leave(other, f"it has to change together with {self._where(patch)}")

    def _edited(self) -> tuple[dict[Path, bytes], list[Spot | Patch]]:
        """The files with all changes, and the owners of those that cannot be made."""
        owners: dict[Spot, list[Spot | Patch]] = defaultdict(list)
        due: dict[Spot, Any] = {}
        refused: list[Spot | Patch] = []
        for owner, changes in self._changes.items():
            for spot, value in changes.items():
                owners[spot].append(owner)
                refused += [] if same_json(due.setdefault(spot, value), value) else [owner]
        by_file: dict[Editable, dict[Spot, Any]] = defaultdict(dict)
        for spot, value in due.items():
            by_file[spot.file][spot] = value

        def edited(file: Editable) -> bytes:
            spots = {spot.place: spot for spot in by_file[file]}
            data, places = file.edited({place: by_file[file][spot] for place, spot in spots.items()})
            refused.extend(owner for place in places for owner in owners[spots[place]])
            return data

        # From the inside out, since an inline transformer can hold an inline patch.
        strings = {string for spot in due for string in spot.holders}
        for string in sorted(strings, key=lambda each: -len(each.holders)):
            file = text_of(string)
            by_file[string.file][string] = edited(file).decode()
            owners[string] += [owner for spot in by_file[file] for owner in owners[spot]]
        contents = {path: edited(file) for path, file in self._files.items() if by_file.get(file)}
        return contents, list(dict.fromkeys(refused))

    def _where(self, owner: Spot | Patch) -> str:
        spot = owner.spot if isinstance(owner, Patch) else owner
        return f"{shown(spot.path)}:{spot.line}"

    def _remark(self, owner: Spot | Patch, message: str, way_on: str = "") -> Remark:
        if isinstance(owner, Patch):
            spot = owner.spot
            subject = "this selector" if owner.spot == owner.selector else "this patch"
        else:
            spot, subject = owner, f"{owner.value['kind']} {ObjectName.of(owner.value)}".rstrip()
        return Remark(shown(spot.path), spot.line, f"{subject} {message}", way_on)

    def _mentions(self) -> Iterator[Remark]:
        handled = {*self._objects}
        # The search of a template's text would name these lines again.
        named = set[tuple[Path, int]]()
        for rule in filter(self._matters, self._rules):
            if why := miss(rule, self._results, self._targets, self._converter):
                named.add((rule.spot.path, ((rule.selector or rule.spot) / "version").line))
                yield Remark(
                    shown(rule.spot.path), rule.spot.line, f"{rule.subject} is left: {why}", _BY_HAND
                )
        for patch in (*self._patches, *self._rules):
            for spot in filter(None, (patch.selector, *patch.bodies)):
                handled.update((spot, *spot.holders))
        for top in self._tops:
            for spot, said in mentions.in_value(top, handled, self._converter):
                message = f"this is left, since it is not a manifest of its own: it names {said}"
                yield Remark(shown(spot.path), spot.line, message, _BY_HAND)
        for path, file in self._seen.items():
            is_given = path in self._files
            for part in file.parts if is_given or deployers.GROUPS.search(file.text) else ():
                if not part.is_readable or mentions.is_joined(part.text):
                    what = (
                        "two manifests with no --- between them"
                        if part.is_readable
                        else "a template, or is not valid YAML or JSON"
                    )
                    for line, said in mentions.in_text(part.text, self._converter):
                        if (path, part.line + line) in named or not (
                            is_given or said.split()[0] in self._kinds
                        ):
                            continue
                        yield Remark(
                            shown(path),
                            part.line + line,
                            f"this is left, since it is {what}: it holds {said}",
                            _BY_HAND,
                        )

    def _notes(self, wanted_by: str) -> Iterator[str]:
        moved = [spot for spot in self._changes if isinstance(spot, Spot)]
        ways = [
            (spot.value["apiVersion"], to)
            for spot in moved
            if (to := self._converter.destination(spot.value))
        ]
        if blind := sorted({old for old, to in ways if old != to.api_version and not to.origin}):
            yield (
                f"The {wanted_by} has no schema for {some_of(blind)}, so only the new one was checked. "
                "To compare defaults and types too, add --from with the old chart."
            )
        groups = {(old.rpartition("/")[0], to.crd.group) for old, to in ways}
        for old, new in sorted((old, new) for old, new in groups if old != new):
            yield (
                f"Applying these files creates new objects in {new}, beside those of {old}. "
                "`move` copies the live ones. Look for roles and references that name the old group."
            )
        others = (
            spot.value for spot in self._objects if spot not in self._results and spot not in self._left
        )
        unknown = [
            each
            for each in others
            if not is_built_in(group := group_version_of(each)[0]) and group != "kustomize.config.k8s.io"
        ]
        if unknown:
            kinds = sorted({each["kind"] for each in unknown})
            which = f"{counted(len(unknown), 'object')} ({some_of(kinds)})"
            yield f"Not checked, since their CRDs are excluded or not in the {wanted_by}: {which}."
