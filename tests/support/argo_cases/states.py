"""The repositories that cases start from. Argo CD can sync each of them."""

from copy import deepcopy

from tests.support.argo_cases.tree import FINALIZER, OPTIONS, annotate
from tests.support.gitops import application

POLICIES = {
    "automated with pruning": {"automated": {"prune": True}},
    "automated without pruning": {"automated": {}},
    "synced by hand": {},
}
APP_OPTIONS = (
    *("ServerSideApply=true", "Replace=true", "Force=true", "Prune=false", "Delete=false"),
    *("PruneLast=true", "ApplyOutOfSyncOnly=true", "PrunePropagationPolicy=orphan"),
)
KEEPS = (
    {OPTIONS: "Prune=false"},
    {OPTIONS: "Delete=false"},
    {OPTIONS: "Prune=false,Delete=false"},
    {"helm.sh/resource-policy": "keep"},
)
_CRD_MARKS = (
    *[{OPTIONS: "Force=true"}] * 3,
    {OPTIONS: "Force=true,Replace=true"},
    {OPTIONS: "Replace=true"},
    {OPTIONS: "ServerSideApply=true"},
    {"argocd.argoproj.io/hook": "PreSync"},
    {"helm.sh/hook": "pre-install"},
    {"helm.sh/hook": "crd-install"},
    *KEEPS[:2],
)


def words(annotations):
    return ", ".join(
        f"{key.rpartition('/')[2] if key == OPTIONS else key}: {v}" for key, v in annotations.items()
    )


def new_application(tree, role, path, policy):
    # Argo CD would repeat a failed sync for minutes.
    sync = deepcopy(POLICIES[policy]) | {"retry": {"limit": 0}, "syncOptions": []}
    return application(tree.home, tree.new_source(path), name=f"{tree.name}-{role}", syncPolicy=sync)


def draw(tree, rng):
    """Fills an empty tree, and yields what is in it in words."""
    yield from _applications(tree, rng)
    manifests = {"crd.yaml": tree.new_crd(), "settings.yaml": tree.new_config_map("settings")}
    yield from _marks_of_crd(tree, rng, manifests["crd.yaml"])
    if rng.random() < 0.8:
        manifests["namespace.yaml"] = tree.new_namespace()
        keep = rng.choice(KEEPS) if rng.random() < 0.25 else {}
        annotate(manifests["namespace.yaml"], keep)
        yield f"a Namespace in Git{f' ({words(keep)})' if keep else ''}"
    if rng.random() < 0.4:
        manifests["widget.yaml"] = tree.new_widget()
        yield "a Widget in Git"
    yield rng.choice((_plain, _nested, _kustomized, _chart, _chart, _both, _several))(tree, rng, manifests)
    if rng.random() < 0.08:
        ref = rng.choice(("refs/heads/stable", "refs/tags/v1.0.0"))
        tree.refs[ref] = deepcopy(tree.files)
        for source in tree.sources:
            source["targetRevision"] = ref.rpartition("/")[2]
        yield f"follows {ref}"


def _applications(tree, rng):
    tree.files["cluster/other.yaml"] = tree.new_config_map("other")
    roles = {"cluster/shop.yaml": ("shop", "shop")}
    if rng.random() < 0.35:
        tree.app_file = "apps/shop.yaml"
        tree.files["apps/fleet.yaml"] = tree.new_config_map("fleet")
        roles = {"cluster/root.yaml": ("root", "apps"), tree.app_file: ("shop", "shop")}
    for file, (role, path) in roles.items():
        (policy,) = rng.choices(list(POLICIES), (6, 1, 2))
        app = tree.files[file] = new_application(tree, role, path, policy)
        finalizers = rng.choice(([], [], [FINALIZER], [FINALIZER], [f"{FINALIZER}/background"]))
        app["metadata"] |= {"finalizers": finalizers} if finalizers else {}
        options = [rng.choice(APP_OPTIONS)] if role == "shop" and rng.random() < 0.3 else []
        app["spec"]["syncPolicy"]["syncOptions"] = options
        traits = ", ".join([policy, *options, *["finalizer"] * len(finalizers)])
        yield f"{'parent' if role == 'root' else 'Application'} ({traits})"


def _marks_of_crd(tree, rng, definition):
    if rng.random() < 0.35:
        marks = rng.choice(_CRD_MARKS)
        # A server-side apply refuses to be forced, so the first sync would fail.
        if "ServerSideApply=true" in tree.app["spec"]["syncPolicy"]["syncOptions"]:
            marks = {OPTIONS: "Replace=true"} if marks == {OPTIONS: "Force=true"} else marks
        # So does the dry run of a hook that is replaced.
        if "Replace=true" in tree.app["spec"]["syncPolicy"]["syncOptions"] and "/hook" in str(marks):
            marks = {OPTIONS: "Replace=true"}
        annotate(definition, marks)
        yield f"CRD has {words(marks)}"
    if rng.random() < 0.35:
        tree.tracking_mark(definition, how := rng.choice(("annotation", "annotation", "label")))
        yield f"CRD has the tracking {how}"


def _plain(tree, rng, manifests):
    for name, manifest in manifests.items():
        tree.put(name, manifest)
    if rng.random() < 0.5:
        return "plain files"
    tree.put("old/crd.yaml", tree.new_crd(without="legacy"))
    return "plain files, with a leaner CRD in old/"


def _nested(tree, rng, manifests):
    places = {"crd.yaml": "crds/", "namespace.yaml": rng.choice(("", "base/"))}
    for name, manifest in manifests.items():
        tree.put(places.get(name, "") + name, manifest)
    tree.source["directory"] = {"recurse": True}
    return "nested files, with recurse"


def _kustomized(tree, rng, manifests):
    said = _plain(tree, rng, manifests)
    tree.new_kustomization(list(manifests))
    return f"a kustomization of {said}"


def _chart(tree, rng, manifests):
    tree.new_chart()
    place = rng.choice(("crds", "templates"))
    # Helm 3 leaves out a template with a hook that it does not know.
    if "crd-install" in manifests["crd.yaml"]["metadata"].get("annotations", {}).values():
        place = "crds"
    for name, manifest in manifests.items():
        tree.put(f"{place if name == 'crd.yaml' else 'templates'}/{name}", manifest)
    said = f"a chart with the CRD in {place}/"
    if place == "crds" and rng.random() < 0.25:
        tree.source["helm"] = {"skipCrds": True}
        spec = tree.new_crd(without=rng.choice(("legacy", "spare")))["spec"]
        manifests["crd.yaml"]["spec"] = spec
        return f"{said}, skipped and leaner than the live one"
    if rng.random() < 0.3:
        tree.put("values.yaml", {"crd": True, "namespace": False, "legacy": False})
        tree.put("prod.yaml", {"namespace": True, "legacy": True})
        tree.source["helm"] = {"valueFiles": ["prod.yaml"]}
        return f"{said}, whose values file switches things on"
    return said


def _both(tree, rng, manifests):
    for name, manifest in manifests.items():
        tree.put(name, manifest)
    tree.new_kustomization(list(manifests))
    tree.new_chart()
    tree.put("crds/crd.yaml", tree.new_crd(without=rng.choice(("legacy", "spare"))))
    return "a kustomization, beside a chart with a leaner CRD"


def _several(tree, rng, manifests):
    apart = rng.choice([name for name in manifests if name != "settings.yaml"])
    rest = {name: manifest for name, manifest in manifests.items() if name != apart}
    said = rng.choice((_plain, _kustomized, _chart) if "crd.yaml" in rest else (_plain,))(tree, rng, rest)
    tree.files[f"extra/{apart}"] = manifests[apart]
    tree.files["extra/more.yaml"] = tree.new_config_map("more")
    spec = tree.app["spec"]
    spec["sources"] = [spec.pop("source"), tree.new_source("extra")]
    return f"two sources: {said}; and {apart}"
