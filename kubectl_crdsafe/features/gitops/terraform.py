"""The Helm releases and Kubernetes objects that change in a plan, as `terraform show -json` prints it.

A plan holds secrets in plain text, so no message may quote it. A value that is known only after the apply
makes a gap, or a failure if nothing can be rendered without it.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import orjson

from kubectl_crdsafe.codec.yaml_load import load_documents, to_utf8
from kubectl_crdsafe.errors import CrdsafeError, InputError
from kubectl_crdsafe.features.gitops.chart_store import remote_chart
from kubectl_crdsafe.features.gitops.deployment import (
    USE_RENDERED,
    Chart,
    ChartAddress,
    Citation,
    CrdsPolicy,
    Deployer,
    Deployment,
    DeploymentChange,
    Gap,
    HelmAction,
    HelmHabits,
    Identity,
)
from kubectl_crdsafe.features.gitops.fields import Declared, Fields
from kubectl_crdsafe.features.gitops.unknown import entries, stand_in
from kubectl_crdsafe.kube.crd import is_crd
from kubectl_crdsafe.kube.live_object import is_built_in
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName, dig, group_version_of
from kubectl_crdsafe.releases.values import leaves, parse_values
from kubectl_crdsafe.shell import in_turn, spell

# By the type of the resource, the argument that describes the object.
_ARGUMENTS = {
    "kubernetes_manifest": "manifest",
    "kubectl_manifest": "yaml_body",
    "kubernetes_namespace": "metadata",
    "kubernetes_namespace_v1": "metadata",
}
_HOW = "Make it with: " + in_turn(
    spell("terraform", "plan", "-out=plan.bin"), "terraform show -json plan.bin > plan.json"
)
_APPLY_FIRST = "Apply what it depends on first, with -target."
_HARMLESS = """
    description disable_crd_hooks disable_openapi_validation keyring verify lint max_history pass_credentials
    recreate_pods render_subchart_notes repository_* timeout* wait* create_namespace cleanup_on_fail replace
    dependency_update upgrade_install set_wo_revision sensitive_fields validate_schema ignore_fields
    force_conflicts field_manager computed_fields delete_cascade show_drift_values mask_paths drift_engine
"""
# The plan's actions show what comes of these, or a gap says that it does not.
_IN_THE_PLAN = ("force_new", "apply_only", "upgrade_api_version", "set_wo", "postrender", "devel", "version")
_ESSENTIAL = ("name", "namespace", "chart", "repository", "version")
_VALUES = ("values", "set", "set_list", "set_sensitive")


class TerraformPlan:
    def __init__(self, file: str) -> None:
        try:
            data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
        except OSError as error:
            raise InputError(f"cannot read {file}: {error.strerror}", _HOW) from None
        try:
            # Not the shared parser, whose messages may quote the text.
            content = None if data.startswith(b"PK") else orjson.loads(to_utf8(data, file))
        except orjson.JSONDecodeError as error:
            raise InputError(f"{file}, line {error.lineno}: not valid JSON", _HOW) from None
        if not (isinstance(content, dict) and content.keys() & {"resource_changes", "planned_values"}):
            raise InputError(f"{file} is not a Terraform plan in JSON", _HOW)
        self._file, self._plan = file, Fields(content, f"{file}: ")
        if self._plan.flag("errored"):
            raise InputError(
                f"{file} is a plan that Terraform could not finish", "Fix its errors, and plan again."
            )
        # Paths in a plan start at its root module.
        self._root = next((f for f in (Path(file).parent, Path()) if any(f.glob("*.tf"))), Path(file).parent)

    def changes(self) -> Iterator[DeploymentChange]:
        for resource in self._plan.each("resource_changes"):
            actions = set(resource["change"].texts("actions"))
            if actions & {"create", "update", "delete"} and _is_wanted(resource):
                before = self._deployment(resource, "before") if actions != {"create"} else None
                after = self._deployment(resource, "after") if actions & {"create", "update"} else None
                deletes = "delete" in actions and not resource["change"]["before"].flag("apply_only")
                teardown = ("it is replaced" if after else "it is destroyed") if deletes else ""
                yield DeploymentChange(before, after, teardown)

    def _deployment(self, resource: Fields, side: str) -> Deployment:
        change, kind = resource["change"], resource.text("type")
        state, unknown = Fields(change[side].data), change["after_unknown"] if side == "after" else Fields({})
        file, block = self._configuration(resource)
        configured = set(block["expressions"].data)
        # The state also holds what the provider computes, so only what is configured must be understood.
        arguments = Fields({key: state.data.get(key) for key in configured}, state.path, state.asked)
        state.accept(*_IN_THE_PLAN, *_VALUES, _ARGUMENTS.get(kind, "chart"))
        heading = f'resource "{kind}" "{resource.text("name")}"'
        common = Deployment(
            Identity(kind, ObjectName("", resource.required("address"))),
            Deployer.TERRAFORM,
            prunes=True,
            deletes_on_removal=True,
            destination=self._destination(block.text("provider_config_key")),
            declared=(Declared(resource.text("address"), arguments, _HARMLESS),),
            cited=(Citation(file, keys=(heading,)),),
            pin=Citation(file, keys=(heading, "version")),
            secrets=frozenset(self._secrets(change)),
        )
        try:
            if kind == "helm_release":
                return self._helm_release(common, state, unknown, configured)
            argument, manifest = _ARGUMENTS[kind], _manifest_of(resource, side)
            state.accept("override_namespace")
            is_late = argument != "metadata" and _has_mark(unknown.data.get(argument))
            if is_late and not manifest:
                raise _known_late(argument)
            return replace(
                common,
                parts=(Document(manifest, file),),
                gaps=(Gap("a part of its manifest is known only after the apply", _APPLY_FIRST),)
                if is_late
                else (),
                client_side=kind == "kubectl_manifest" and not state.flag("server_side_apply"),
                must_create=kind == "kubernetes_manifest" and change.texts("actions") == ["create"],
            )
        except CrdsafeError as error:
            return replace(common, failure=error)

    def _destination(self, provider: str) -> str:
        """A default provider that names none is taken to be aimed at the cluster that is checked."""

        def known(expression: Any) -> Any:
            variable = str(next(iter(dig(expression, "references") or ()), "")).removeprefix("var.")
            given = dig(self._plan.data, "variables", variable, "value") if ":" not in provider else None
            return dig(expression, "constant_value") or given if isinstance(expression, dict) else expression

        stated = self._plan["configuration"]["provider_config"][provider]["expressions"].data
        # The Helm provider has these under `kubernetes`, as a block or as one value.
        named = (known(value) for key, value in entries(stated) if key in ("config_context", "host"))
        unnamed = f"the cluster of {provider}" if "." in provider.rpartition(":")[2] else ""
        return next((name.rstrip("/") for name in named if name and isinstance(name, str)), unnamed)

    def _helm_release(
        self, common: Deployment, state: Fields, unknown: Fields, configured: set[str]
    ) -> Deployment:
        for key in _ESSENTIAL:
            # With no version given, the provider picks the newest at the apply.
            if unknown.data.get(key) and (key in configured or key != "version"):
                raise _known_late(key)
        late = [key for key in _VALUES if _is_late_whole(unknown.data.get(key))]
        missing = f"a part of its {late[0]} is known only after the apply" if late else ""
        # The old side has no configuration of its own, and must differ, since a plan shows no change to
        # these.
        if unknown.path.endswith("after_unknown") and ("set_wo" in configured or state.data.get("set_wo")):
            missing = "a plan does not hold the values of set_wo"
        gaps = (
            [Gap("its postrender program is never run", USE_RENDERED)] if state.data.get("postrender") else []
        )
        release = ObjectName(state.text("namespace", "default"), state.required("name"))
        layers = (parse_values(text, f"values[{n}]") for n, text in enumerate(state.texts("values")))
        chart = Chart(
            self._address(state),
            release,
            value_files=tuple(layers),
            settings=tuple(_settings(state, unknown)),
            missing_values=missing,
            values_remedy=_APPLY_FIRST if any(_has_mark(unknown.data.get(key)) for key in _VALUES) else "",
        )
        habits = self._habits(state, release)
        return replace(common, parts=(chart,), helm=habits, namespace=release.namespace, gaps=tuple(gaps))

    def _habits(self, state: Fields, release: ObjectName) -> HelmHabits:
        atomic, takes_ownership = state.flag("atomic"), state.flag("take_ownership")
        action = HelmAction(takes_ownership=takes_ownership, runs_hooks=not state.flag("disable_webhooks"))
        crds = CrdsPolicy.SKIP if state.flag("skip_crds") else CrdsPolicy.CREATE
        install = replace(action, crds=crds, remediation="uninstall" if atomic else "")
        upgrade = replace(action, crds=CrdsPolicy.SKIP, remediation="rollback" if atomic else "")
        upgrade = replace(upgrade, force=state.flag("force_update"))
        flags = [f"--{key.replace('_', '-')}" for key in ("reset_values", "reuse_values") if state.flag(key)]
        if is_staged := self._has_stage(release):
            install = replace(install, crds=CrdsPolicy.REPLACE, takes_ownership=True)
            upgrade = replace(upgrade, crds=CrdsPolicy.REPLACE, takes_ownership=True)
        return HelmHabits(release, release.namespace, install, upgrade, tuple(flags), is_staged=is_staged)

    def _has_stage(self, release: ObjectName) -> bool:
        """Whether the plan runs the example module's `crdsafe apply` for this release."""
        wanted = {f"--release={release.name}", f"--namespace={release.namespace}"}
        resources = self._plan.each("resource_changes")
        changes = (each["change"] for each in resources if each.text("type") == "terraform_data")
        running = (change["after"] for change in changes if "create" in change.texts("actions"))
        return any(wanted <= set(leaves(stage.data.get("triggers_replace"))) for stage in running)

    def _address(self, state: Fields) -> ChartAddress:
        name, repository = state.required("chart").strip(), state.text("repository")
        version = state.text("version", ">0.0.0-0" if state.flag("devel") else "")
        if "://" in repository:
            login = state.text("repository_username"), state.text("repository_password")
            return replace(remote_chart(name, repository, version), login=login)
        name = f"{repository}/{name}" if repository and "/" not in name else name
        if os.path.exists(self._root / name):  # noqa: PTH110 - Path.exists raises on a name that is too long
            return ChartAddress(str((self._root / name).resolve()), is_folder=True)
        if name.startswith((".", "/")):
            raise InputError(f"there is no chart at {name}", "Run this in the folder of the root module.")
        return ChartAddress(name, version=version)

    def _secrets(self, change: Fields) -> Iterator[str]:
        for side in "before", "after":
            state = change[side].data
            marked = [*_marked(state, change.data.get(f"{side}_sensitive")), state.get("repository_password")]
            # kubectl_manifest marks every manifest, and shows it again without its sensitive fields.
            shown = set(_with_yaml_values(state.get("yaml_body_parsed")))
            marked += (each.get("value") for each in state.get("set_sensitive") or ())
            yield from set(_with_yaml_values(marked)) - shown
        # Terraform drops the mark from what passes through some functions.
        declared = self._plan["configuration"]["root_module"]["variables"]
        for name in declared.data:
            if declared[name].flag("sensitive"):
                yield from leaves(self._plan["variables"][name].data)

    def _configuration(self, resource: Fields) -> tuple[str, Fields]:
        """The file that declares the resource, or failing that the plan, and its block."""
        module, folder = self._plan["configuration"]["root_module"], self._root
        without_keys = re.sub(r'\[".*?"\]', "", resource.text("module_address"))
        for name in re.findall(r"module\.([\w-]+)", without_keys):
            call = module["module_calls"][name]
            module, folder = call["module"], folder / call.text("source")
        kind, name = resource.text("type"), resource.text("name")
        blocks = (each for each in module.each("resources") if each.text("address") == f"{kind}.{name}")
        block, heading = next(blocks, Fields({})), f'resource "{kind}" "{name}"'.encode()
        files = (f for f in sorted(folder.glob("*.tf")) if f.is_file() and heading in f.read_bytes())
        return next((Path(os.path.normpath(file)).as_posix() for file in files), self._file), block


def _known_late(argument: str) -> InputError:
    return InputError(f"its {argument} is known only after the apply", _APPLY_FIRST)


def _is_wanted(resource: Fields) -> bool:
    kind = resource.text("type")
    return resource.text("mode") != "data" and (
        kind == "helm_release" or (kind in _ARGUMENTS and _may_matter(resource))
    )


def _may_matter(resource: Fields) -> bool:
    """Whether either side is a CRD, a custom resource, a Namespace that is deleted, or of unknown kind."""
    actions = resource["change"].texts("actions")

    def matters(side: str) -> bool:
        try:
            manifest = _manifest_of(resource, side)
        except InputError:
            return True
        if manifest.get("kind") == "Namespace":
            return side == "before" and "delete" in actions
        if not manifest.get("apiVersion"):
            # The kind of what is only updated stays as it was.
            return actions != ["update"] or side == "before"
        return is_crd(manifest) or not is_built_in(group_version_of(manifest)[0])

    return (actions != ["create"] and matters("before")) or (actions != ["delete"] and matters("after"))


def _manifest_of(resource: Fields, side: str) -> Json:
    """Empty where nothing of it is known."""
    state, argument = resource["change"][side], _ARGUMENTS[resource.text("type")]
    if argument == "metadata":
        name = next((each.text("name") for each in state.each(argument)), "")
        return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
    if argument == "manifest":
        return state[argument].data
    # The provider applies the first document, and passes over the others.
    first = next(iter(load_documents(state.text(argument), argument)), None)
    manifest = Fields({argument: first})[argument]
    if namespace := state.text("override_namespace"):
        return manifest.data | {"metadata": manifest["metadata"].data | {"namespace": namespace}}
    return manifest.data


def _is_late_whole(marks: Any) -> bool:
    """Whether more is unknown than the values of settings that have a name."""
    items = marks if isinstance(marks, list) else [marks]
    return any(_has_mark(item | {"value": None} if isinstance(item, dict) else item) for item in items)


def _settings(state: Fields, unknown: Fields) -> Iterator[tuple[str, str | Json, bool]]:
    """In the provider's order."""
    for key in "set", "set_list", "set_sensitive":
        marks = unknown.data.get(key)
        for each, late in zip_longest(state.each(key), marks if isinstance(marks, list) else ()):
            is_late = _has_mark(dig(late, "value"))
            if not (each and each.has("name") and (is_late or each.has("value"))):
                continue
            name, kind = each.text("name"), each.text("type")
            if is_late:
                yield name, stand_in(name), True
            elif key == "set_list":
                yield name, "{" + ",".join(each.texts("value")) + "}", False
            elif kind == "literal":
                # The provider reads it as YAML, and sets one key at the top, dots and all.
                yield name, parse_values(f"{name}: {each.text('value')}", f"set {name}"), False
            else:
                yield name, each.text("value"), kind == "string"


def _with_yaml_values(value: Any) -> Iterator[str]:
    for text in leaves(value):
        yield text
        with suppress(InputError):
            yield from leaves(parse_values(text, ""))


def _marked(value: Any, marks: Any) -> Iterator[Any]:
    """The parts of `value` where `marks`, a tree of the same shape, is true."""
    if marks is True:
        yield value
    elif isinstance(marks, dict) and isinstance(value, dict):
        # What the provider computes holds the release's own name and chart as well.
        for key in marks.keys() - {"metadata"} if "chart" in value else marks:
            yield from _marked(value.get(key), marks[key])
    elif isinstance(marks, list) and isinstance(value, list):
        for pair in zip(value, marks, strict=False):
            yield from _marked(*pair)


def _has_mark(marks: Any) -> bool:
    if isinstance(marks, dict | list):
        return any(map(_has_mark, marks.values() if isinstance(marks, dict) else marks))
    return marks is True
