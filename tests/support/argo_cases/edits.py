"""The edits, drawn from what Argo CD's repository server, sync engine and controller look at.

Each changes a tree and says how, or returns nothing where it does not apply.
"""

from copy import deepcopy

from tests.support.argo_cases.states import APP_OPTIONS, KEEPS, POLICIES, new_application, words
from tests.support.argo_cases.tree import (
    CRD,
    FINALIZER,
    NAMESPACE,
    OPTIONS,
    VALUES,
    WIDGET,
    annotate,
    spec_schema,
)
from tests.support.builders import STRING

WEIGHTS = {}
_HOOKS = {
    "argocd.argoproj.io/hook": ("PreSync", "Sync", "PostSync", "SyncFail", "Skip", "PreDelete", "PostDelete"),
    "helm.sh/hook": ("pre-install", "pre-upgrade", "post-install", "crd-install", "test", "post-delete"),
}
_DELETE_POLICIES = {
    "argocd.argoproj.io/hook-delete-policy": ("BeforeHookCreation", "HookSucceeded", "HookFailed"),
    "helm.sh/hook-delete-policy": ("before-hook-creation", "hook-succeeded", "hook-failed"),
}
_OPTIONS = (
    *("Force=true", "Replace=true", "Force=true,Replace=true", "Replace=true, Force=true"),
    *("ServerSideApply=true", "ServerSideApply=true,Force=true", "Prune=false", "Delete=false"),
)


def edit(weight):
    def register(function):
        WEIGHTS[function] = weight
        return function

    return register


def draw(tree, rng):
    """Makes one to three edits, and yields each in words."""
    left = rng.randint(1, 3)
    while left and tree.app:
        (chosen,) = rng.choices(list(WEIGHTS), list(WEIGHTS.values()))
        if said := chosen(tree, rng):
            left -= 1
            yield said


def _pick(tree, rng, *kinds):
    """A file with one of these kinds. Mostly the first copy, which is the one that was synced."""
    paths = tree.paths(rng.choice(kinds))
    paths.sort(key=lambda path: "/old/" in path)
    return paths and (paths[0] if rng.random() < 0.8 else rng.choice(paths))


def _one_of(rng, table):
    key = rng.choice(list(table))
    return {key: rng.choice(table[key])}


@edit(4)
def add_field(tree, rng):
    if path := _pick(tree, rng, CRD):
        spec_schema(tree.files[path])["properties"]["lid"] = dict(STRING)
        return f"add a field to {path}"
    return None


@edit(7)
def remove_field(tree, rng):
    path, name = _pick(tree, rng, CRD), rng.choice(("legacy", "legacy", "colour", "spare"))
    if path and spec_schema(tree.files[path])["properties"].pop(name, None):
        return f"remove the {'unused ' * (name == 'spare')}field {name} from {path}"
    return None


@edit(5)
def be_refused(tree, rng):
    """Updates that the server refuses, which under Force become a delete."""
    if not (path := _pick(tree, rng, CRD)):
        return None
    definition, how = tree.files[path], rng.choice(("break CEL", "break CEL", "change scope", "replace v1"))
    if how == "break CEL":
        spec_schema(definition)["x-kubernetes-validations"] = [{"rule": "self.nope == 1"}]
    elif how == "change scope":
        definition["spec"]["scope"] = "Cluster"
    else:
        definition["spec"]["versions"][0]["name"] = "v2"
    if forced := rng.random() < 0.4:
        annotate(definition, {OPTIONS: "Force=true"})
    return f"{how} in {path}{', with Force=true' * forced}"


@edit(7)
def leave(tree, rng):
    if path := _pick(tree, rng, CRD, CRD, NAMESPACE, NAMESPACE, WIDGET):
        tree.remove(path)
        return f"delete {path}"
    return None


@edit(5)
def move(tree, rng):
    if not (path := _pick(tree, rng, CRD, NAMESPACE)):
        return None
    name = path.rpartition("/")[2]
    places = ["crds", "templates"] if tree.has("Chart.yaml") else []
    place = rng.choice([*places, "nested", "another Application", "another source"])
    manifest = tree.remove(path)
    if place == "another Application":
        tree.files[f"platform/{name}"] = manifest
        # By hand, so that it comes last. Two automated ones would race.
        other = new_application(tree, "platform", "platform", "synced by hand")
        tree.files[tree.app_file.replace("shop", "platform")] = other
    elif place == "another source":
        tree.files[f"added/{name}"] = manifest
        _add_source(tree, tree.new_source("added"))
    else:
        tree.put(f"{place}/{name}", manifest)
    return f"move {path} to {place}"


def _add_source(tree, source):
    if source not in tree.sources:
        tree.app["spec"]["sources"] = [*tree.sources, source]
        tree.app["spec"].pop("source", None)


@edit(7)
def make_hook(tree, rng):
    if not (path := _pick(tree, rng, CRD, CRD, CRD, NAMESPACE, WIDGET)):
        return None
    marks = _one_of(rng, _HOOKS) | (_one_of(rng, _DELETE_POLICIES) if rng.random() < 0.5 else {})
    annotate(tree.files[path], marks)
    return f"give {path} {words(marks)}"


@edit(4)
def set_resource_option(tree, rng):
    if path := _pick(tree, rng, CRD, CRD, NAMESPACE, WIDGET):
        annotate(tree.files[path], marks := {OPTIONS: rng.choice(_OPTIONS)})
        return f"give {path} {words(marks)}"
    return None


@edit(2)
def drop_annotations(tree, rng):
    path = _pick(tree, rng, CRD, NAMESPACE)
    if path and tree.files[path]["metadata"].pop("annotations", None):
        return f"drop the annotations of {path}"
    return None


@edit(1)
def track(tree, rng):
    if path := _pick(tree, rng, CRD):
        tree.tracking_mark(tree.files[path], how := rng.choice(("annotation", "label")))
        return f"give {path} the tracking {how}"
    return None


@edit(3)
def set_policy(tree, rng):
    policy = tree.app["spec"]["syncPolicy"]
    if rng.random() < 0.6:
        policy["syncOptions"] = [] if policy["syncOptions"] else [rng.choice(APP_OPTIONS)]
        return f"set syncOptions to {policy['syncOptions']}"
    policy.pop("automated", None)
    policy |= deepcopy(POLICIES[name := rng.choice(list(POLICIES))])
    return f"have the Application {name}"


@edit(1)
def toggle_finalizer(tree, _):
    if tree.app["metadata"].pop("finalizers", None):
        return "drop the finalizer"
    tree.app["metadata"]["finalizers"] = [FINALIZER]
    return "add the finalizer"


@edit(1)
def keep_application(tree, rng):
    if not tree.parent:
        return None
    annotate(tree.app, marks := rng.choice(KEEPS))
    return f"give the Application {words(marks)}"


@edit(6)
def remove_application(tree, rng):
    if tree.parent and rng.random() < 0.4:
        del tree.files["cluster/root.yaml"]
        return "remove the parent"
    del tree.files[tree.app_file]
    return "remove the Application"


@edit(4)
def rename_application(tree, _):
    tree.app["metadata"]["name"] = f"{tree.name}-store"
    return "rename the Application"


def _block(tree, kind):
    """Argo CD refuses a source with blocks of two kinds, so this one replaces the others."""
    for other in {"helm", "kustomize", "directory"} - {kind}:
        tree.source.pop(other, None)
    return tree.source.setdefault(kind, {})


def _directory_options(rng):
    patterns = "crd.yaml", "namespace.yaml", "{crd,settings}.yaml", "*.yaml", "crds/*", "old/*", "**/crd.yaml"
    options = {"recurse": rng.random() < 0.6}
    return options | (
        {rng.choice(("include", "exclude")): rng.choice(patterns)} if rng.random() < 0.6 else {}
    )


@edit(5)
def set_directory(tree, rng):
    _block(tree, "directory").update(options := _directory_options(rng))
    return f"set directory to {options}"


@edit(4)
def empty_block(tree, rng):
    kind, content = rng.choice(
        (
            *(("helm", {}), ("helm", {"valueFiles": []}), ("helm", {"releaseName": "shop"})),
            *(("directory", {}), ("directory", {"recurse": False}), ("directory", {"jsonnet": {}})),
            ("kustomize", {}),
        )
    )
    _block(tree, kind)
    tree.source[kind] = content
    return f"set {kind} to {content}"


def _patch(tree, rng):
    field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties"
    gone = f"{{$patch: delete, apiVersion: v1, kind: Namespace, metadata: {{name: {tree.team}}}}}"
    patches = {
        "removes legacy": (CRD, f"- {{op: remove, path: {field}/legacy}}"),
        "adds a field": (CRD, f"- {{op: add, path: {field}/lid, value: {{type: string}}}}"),
        "deletes the Namespace": (NAMESPACE, gone),
    }
    kind, patch = patches[said := rng.choice(list(patches))]
    return {"target": {"kind": kind}, "patch": patch}, f"a patch that {said}"


@edit(5)
def kustomize(tree, rng):
    holders = tree.paths("Kustomization", f"{tree.folder}/")
    if not holders:
        names = "settings.yaml", "crd.yaml", "crds/crd.yaml", "namespace.yaml", "widget.yaml"
        listed = [name for name in names if tree.has(name) and rng.random() < 0.7]
        tree.put("marker.yaml", tree.new_config_map("marker"))
        name = rng.choice(("kustomization.yaml", "kustomization.yml", "Kustomization"))
        tree.new_kustomization(["marker.yaml", *listed], name)
        return f"add a {name} of {listed}"
    patch, said = _patch(tree, rng)
    match rng.choice(("file", "Application", "gone")):
        case "file":
            tree.files[holders[0]]["patches"] = [patch]
            return f"give the kustomization {said}"
        case "Application":
            _block(tree, "kustomize")["patches"] = [patch]
            return f"give the Application {said}"
    del tree.files[holders[0]]
    return "delete the kustomization"


@edit(3)
def toggle_chart(tree, _):
    if tree.has("Chart.yaml"):
        del tree.files[f"{tree.folder}/Chart.yaml"]
        return "delete Chart.yaml"
    tree.new_chart()
    return "add a Chart.yaml"


@edit(12)
def set_value(tree, rng):
    if not tree.has("Chart.yaml"):
        return None
    off = {(name := rng.choice(list(VALUES))): False}
    ways = "values.yaml", "valueFiles", "$ref", "values", "valuesObject", "parameters", "forceString"
    match way := rng.choice(ways):
        case "values.yaml":
            tree.files[f"{tree.folder}/values.yaml"].update(off)
        case "valueFiles":
            tree.put("off.yaml", off)
            files = _block(tree, "helm").setdefault("valueFiles", [])
            files.insert(rng.randint(0, len(files)), "off.yaml")
        case "$ref":
            tree.files["values/off.yaml"] = off
            _block(tree, "helm").setdefault("valueFiles", []).append("$own/values/off.yaml")
            revision = tree.source["targetRevision"]
            _add_source(tree, {"repoURL": tree.url, "targetRevision": revision, "ref": "own"})
        case "values" | "valuesObject":
            _block(tree, "helm")[way] = f"{name}: false" if way == "values" else off
        case _:
            parameter = {"name": name, "value": "false", "forceString": way == "forceString"}
            _block(tree, "helm")["parameters"] = [parameter]
    return f"set {name} to false by {way}"


@edit(6)
def toggle_skip_crds(tree, _):
    if not tree.has("Chart.yaml"):
        return None
    helm = _block(tree, "helm")
    helm["skipCrds"] = not helm.get("skipCrds")
    return f"set skipCrds to {helm['skipCrds']}"


@edit(4)
def override_source(tree, rng):
    choices = [{"directory": _directory_options(rng)}, {"directory": {}}, {"path": "elsewhere"}]
    if tree.has("Chart.yaml"):
        parameters = [{"name": rng.choice(list(VALUES)), "value": "false"}]
        choices += [{"helm": each} for each in ({}, None, {"skipCrds": True}, {"parameters": parameters})]
    if tree.paths("Kustomization"):
        choices += [{"kustomize": {"patches": [_patch(tree, rng)[0]]}}, {"kustomize": {}}]
    suffix = rng.choice(("", "", f"-{tree.app['metadata']['name']}", "-stranger"))
    tree.put(name := f".argocd-source{suffix}.yaml", content := rng.choice(choices))
    return f"add {name} with {content}"


def _variant(tree, rng):
    """Another state of the files, which differs by one edit or by none."""
    other = deepcopy(tree)
    return other, rng.choice((remove_field, remove_field, leave, add_field))(other, rng) or "no difference"


@edit(4)
def change_path(tree, rng):
    other, said = _variant(tree, rng)
    old, new = tree.folder, f"{tree.folder}-next"
    if not (kept := rng.random() < 0.5):
        tree.files = {path: each for path, each in tree.files.items() if not path.startswith(f"{old}/")}
    tree.files |= {new + p[len(old) :]: each for p, each in other.files.items() if p.startswith(f"{old}/")}
    tree.source["path"] = new
    return f"{'copy' if kept else 'move'} the folder to {new} and follow it ({said})"


@edit(5)
def change_revision(tree, rng):
    if tree.source["targetRevision"] != "main":
        revision, said = rng.choice(("main", "HEAD")), ""
    else:
        other, said = _variant(tree, rng)
        ref = rng.choice(("refs/heads/next", "refs/tags/v2.0.0"))
        tree.refs[ref] = other.files
        revision = rng.choice(("v2.0.0", "v2.0.0", "2.*")) if "tags" in ref else "next"
        said = f" ({said})"
    for source in tree.sources:
        source["targetRevision"] = revision
    return f"set targetRevision to {revision}{said}"


@edit(2)
def drop_source(tree, _):
    if len(tree.sources) == 1 or "ref" in tree.sources[-1]:
        return None
    return f"drop the source {tree.sources.pop()['path']}"


@edit(5)
def harmless(tree, rng):
    if path := _pick(tree, rng, "ConfigMap", CRD, NAMESPACE, "Application"):
        annotate(tree.files[path], {"example.com/note": "edited"})
        return f"add a note to {path}"
    return None
