"""What crdsafe reads from a checkout, beside what Flux's own client makes of it."""

from contextlib import closing

import pytest

from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.codec.yaml_load import load_documents
from kubectl_crdsafe.features.gitops import revisions
from kubectl_crdsafe.features.gitops.rendered import Renderer
from kubectl_crdsafe.features.gitops.tree import Tree
from tests.support import binaries
from tests.support.builders import crd, widget
from tests.support.gitops import Repository, flux_kustomization, helm_release, helm_repository, manifest


@pytest.fixture(scope="module")
def flux():
    return binaries.from_conda_forge("flux", "2.8", "flux")


@pytest.fixture
def read(monkeypatch):
    """Each declaration of a checkout by name, as a deployment and with what its folder builds."""

    def by_name(repo):
        monkeypatch.setenv("PATH", repo.sh.env["PATH"])
        with closing(Helm(None)) as helm:
            files = revisions.Repository(str(repo.folder / "cluster"), None, helm.scratch)
            tree = Tree(files, files.now, Renderer(helm, None, None)).discover(files.start)
            tree.open_where(lambda text: text)
            return {d.identity.name.name: (tree.deployment(d), tree.documents(d)) for d in tree.declarations}

    return by_name


def test_merged_values_are_those_of_flux_debug(own_sh, flux, read):
    sh, repo = own_sh, Repository(own_sh)
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": "v2", "served": True, "storage": True, "schema": anything}]
    sh.apply(crd("helm.toolkit.fluxcd.io", kind="HelmRelease", versions=versions))
    texts = {
        "values.yaml": "a: {b: 1, c: [1, 2], d: {e: x}}\nkeep: yes",
        "more": "a: {c: [3], d: null, f: {g: 1}}",
        "number": "8080",
        "quoted": '"8080"',
        "list": "{x,y}",
        "flag": "true",
    }
    holders = (
        manifest("v1", "ConfigMap", "plain", "default", data=texts),
        manifest("v1", "Secret", "hidden", "default", stringData={"values.yaml": "a: {b: 2, token: t}"}),
    )

    def key(name, path=None):
        return {"kind": "ConfigMap", "name": "plain", "valuesKey": name} | (
            {"targetPath": path} if path else {}
        )

    whole, secret = {"kind": "ConfigMap", "name": "plain"}, {"kind": "Secret", "name": "hidden"}
    inline = {"a": {"b": 9, "f": {"h": 2}}, "port": 1}
    cases = {
        "in-order": ([whole, key("more"), secret], {}),
        "inline-wins": ([secret, whole], inline),
        "optional": ([{"kind": "Secret", "name": "absent", "optional": True}, whole], inline),
        "typed": ([key("number", "n"), key("quoted", "q"), key("list", "l"), key("flag", "x.y[1]")], {}),
        "over-inline": ([whole, key("number", "a.b"), key("number", "port")], inline),
        "nested-over-inline": ([key("number", "a.f.h"), key("flag", r"dotted\.key")], inline),
    }
    releases = [helm_release("default", name=n, valuesFrom=refs, values=v) for n, (refs, v) in cases.items()]
    sh.apply(*holders, *releases)
    repo.write(
        "cluster/all.yaml", helm_repository("https://charts.example.com", "default"), *holders, *releases
    )

    ours = read(repo)

    for name in cases:
        shown = sh.run(flux, "debug", "helmrelease", name, "-n", "default", "--show-values").out
        assert [ours[name][0].parts[0].values] == list(load_documents(shown, "flux")), name


EXPRESSIONS = (
    *("${word}", "${unset:=fallback}", "${unset:-other}", "${word:1:3}", "${word^^}", "${word/ar/AR}"),
    *("${word#c}", "${word%%t*}", "${#word}", "$${word}", "$word", "a${unset}b", "${count}"),
)
SPECS = {
    "plain": {},
    "moved": {"targetNamespace": "shop", "namePrefix": "a-", "nameSuffix": "-z"},
    "patched": {
        "patches": [{"patch": "- {op: add, path: /spec/size, value: 7}", "target": {"kind": "Widget"}}],
        "components": ["../extra"],
    },
    "substituted": {"postBuild": {"substitute": {"word": "carts", "count": "3"}}},
}


@pytest.mark.parametrize("has_kustomization", [True, False])
def test_builds_are_those_of_flux_build(sh, repo, flux, read, has_kustomization):
    skipped = {"kustomize.toolkit.fluxcd.io/substitute": "disabled"}
    repo.write("app/cart.yaml", widget(spec={f"e{n}": text for n, text in enumerate(EXPRESSIONS)}))
    repo.write("app/below/more.yml", widget(name="as-is", spec={"e": "${word}"}, annotations=skipped))
    repo.write("app/own/kustomization.yaml", {"resources": ["in.yaml"], "namePrefix": "own-"})
    repo.write("app/own/in.yaml", widget(name="listed"))
    repo.write("app/own/out.yaml", widget(name="unlisted"))
    repo.write("extra/kustomization.yaml", {"kind": "Component", "commonAnnotations": {"extra": "yes"}})
    if has_kustomization:
        repo.write("app/kustomization.yaml", {"resources": ["cart.yaml", "own"]})
    for name, spec in SPECS.items():
        repo.write(f"cluster/{name}.yaml", flux_kustomization(name, "./app", **spec))

    ours = read(repo)

    for name in SPECS:
        files = "--path", repo.folder / "app", "--kustomization-file", repo.folder / f"cluster/{name}.yaml"
        theirs = list(
            load_documents(sh.run(flux, "build", "kustomization", name, *files, "--dry-run").out, "")
        )
        for built in theirs:
            # Flux's own marks are all the labels that these have.
            del built["metadata"]["labels"]
        expected = {built["metadata"]["name"]: built for built in theirs}
        assert {d.manifest["metadata"]["name"]: d.manifest for d in ours[name][1]} == expected, name
