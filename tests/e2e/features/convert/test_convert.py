import shlex

import pytest

from kubectl_crdsafe.codec.yaml_load import load_documents
from tests.support.builders import INTEGER, STRING, crd, obj, version
from tests.support.charts import write_chart
from tests.support.conversion import ConversionWebhook, renaming

OLD = obj(size=INTEGER, legacyPort=INTEGER | {"description": "Deprecated: use port instead."})
NEW = obj(size=INTEGER, port=INTEGER)
VERSIONS = [version("v1beta1", OLD, storage=False), version("v1", NEW)]
NO_CLUSTER = {"KUBECONFIG": "/nonexistent"}


def manifest(spec="size: 1", api="example.com/v1beta1", name="cart", namespace="shop"):
    metadata = f"{{name: {name}, namespace: {namespace}}}"
    return f"# é\napiVersion: {api}\nkind: Widget\nmetadata: {metadata}\nspec:\n  {spec} # Why"


def test_files_follow_the_cluster_through_a_stop_and_past_it(shop):
    sh, api = shop.sh, f"{shop.group}/v1beta1"
    texts = {
        name: manifest(spec, api, name, shop.namespace)
        for name, spec in (("same", "size: 1"), ("other", "legacyPort: 80"))
    }
    files = {name: sh.write(f"git/{name}.yaml", text) for name, text in texts.items()}
    with ConversionWebhook(renaming({"v1beta1": "legacyPort", "v1": "port"})) as webhook:
        sh.apply(shop.crd(versions=VERSIONS, conversion=webhook.conversion))
        sh.kubectl("apply", "-f", "git")

        said = sh.helm_crdsafe("convert", "git", "--write", expect=3).err

        assert files["same"].read_text() == texts["same"].replace("v1beta1", "v1")
        assert files["other"].read_text() == texts["other"]
        assert f"git/other.yaml:2: Widget {shop.namespace}/other is left" in said
        get, flags = (shlex.split(said.partition(cue)[2].splitlines()[0]) for cue in ("gives: ", "add: "))
        assert "port: 80" in sh.run(*get).out
        sh.crdsafe("convert", "git", "--write", *flags)
        assert files["other"].read_text() == texts["other"].replace("v1beta1", "v1").replace("legacyP", "p")
        sh.kubectl("apply", "-f", "git")
        sh.apply(shop.crd(NEW))

    late = sh.write("git/late.yaml", texts["same"])
    assert "only the new one was checked" in sh.crdsafe("convert", "git", "--write").err
    assert late.read_text() == files["same"].read_text()
    assert sh.crdsafe("convert", "git").out == ""
    sh.write("git/other.yaml", texts["other"])
    get = sh.crdsafe("convert", "git", expect=3).err.partition("new shape: ")[2].splitlines()[0]
    assert "port: 80" in sh.run(*shlex.split(get)).out


def test_files_follow_a_kind_to_another_group_once_the_cluster_has_retired_the_old_one(own_sh):
    sh, old = own_sh, "shop.maker.us"
    file = sh.write("git/cart.yaml", text := manifest(api=f"{old}/v1", namespace="default"))
    sh.apply(crd(old, NEW), crd("shop.io", NEW))

    assert "does not show which group is read" in sh.crdsafe("convert", "git", "--write", expect=3).err
    assert file.read_text() == text

    sh.kubectl("delete", "crd", f"widgets.{old}")
    assert "creates new objects in shop.io" in sh.crdsafe("convert", "git", "--write").err
    assert file.read_text() == text.replace(old, "shop.io")
    assert "widget.shop.io/cart created" in sh.kubectl("apply", "-f", "git").out


@pytest.mark.parametrize("tool", ["git apply", "patch -p1 --binary", ""])
def test_the_diff_applies_and_equals_what_is_written(sh, tool):
    chart = write_chart(sh.home / "chart", crds=[crd(versions=VERSIONS)])
    text = manifest()
    given = {
        "a b.yaml": (text, "utf-8"),
        'é".yaml': ("\ufeff" + text.replace("\n", "\r\n") + "\r\n", "utf-8"),
        "wide.yaml": ("\ufeff" + text, "utf-16-le"),
        "../real/linked.yaml": (text, "utf-8"),
    }
    for name, (content, encoding) in given.items():
        sh.write("git/empty.yaml"), sh.write(f"git/{name}").write_bytes(content.encode(encoding))
    (sh.home / "git/link.yaml").symlink_to("../real/linked.yaml")
    (sh.home / "git/a b.yaml").chmod(0o751)

    command = f"kubectl crdsafe convert git --chart {chart} " + (
        f"| {tool}" if tool else "--write >/dev/null"
    )
    sh.run("bash", "-o", "pipefail", "-c", command, env=NO_CLUSTER)

    for name, (content, encoding) in given.items():
        assert (sh.home / "git" / name).read_bytes() == content.replace("v1beta1", "v1").encode(encoding)
    assert (sh.home / "git/link.yaml").is_symlink()
    assert (sh.home / "git/a b.yaml").stat().st_mode & 0o100


def test_kustomize_builds_the_converted_overlay_as_it_built_the_old_one(sh):
    chart = write_chart(sh.home / "chart", crds=[crd(versions=VERSIONS)])
    sh.write("git/base/kustomization.yaml", "resources: [cart.yaml]")
    sh.write("git/base/cart.yaml", manifest("legacyPort: 80"))
    sh.write("git/prod/size.yaml", manifest("size: 2"))
    operations = '[{"op": "replace", "path": "/spec/legacyPort", "value": 81}]'
    patch = f"{{target: {{kind: Widget, version: v1beta1}}, patch: '{operations}'}}"
    sh.write("git/prod/kustomization.yaml", f"resources: [../base]\npatches: [{{path: size.yaml}}, {patch}]")
    before = sh.kubectl("kustomize", "git/prod").out
    rewrite = "widgets.example.com=.spec.port = .spec.legacyPort | del(.spec.legacyPort)"

    sh.helm_crdsafe("convert", "git", "--chart", chart, "--rewrite", rewrite, "--write", env=NO_CLUSTER)

    assert "legacyPort: 81" in before
    assert sh.kubectl("kustomize", "git/prod").out == before.replace("v1beta1", "v1").replace("legacyP", "p")


PINNED = "group: example.com, version: v1beta1, kind: Widget"
BUILTIN = "apiVersion: builtin\nkind: %sTransformer\nmetadata: {name: t}\n"
SELECTING = {
    "base/kustomization.yaml": "configurations: [names.yaml]\nconfigMapGenerator: [{name: map}]",
    "base/names.yaml": f"""\
nameReference:
- {{kind: ConfigMap, fieldSpecs: [{{{PINNED}, path: spec/refs/map}}]}}
- {{{PINNED}, fieldSpecs: [{{{PINNED}, path: spec/refs/peer}}]}}
""",
    "shared/kustomization.yaml": "resources: [marks.yaml]",
    "shared/marks.yaml": BUILTIN % "Annotations"
    + f"annotations: {{mark: shared}}\nfieldSpecs: [{{{PINNED}, path: metadata/annotations, create: true}}]",
    "idle/kustomization.yaml": "resources: [../base]\ntransformers: [../shared]",
    "prod/cart.yaml": manifest("legacyPort: 80\n  refs: [{map: map, peer: cart}]").replace(
        ", namespace: shop", ""
    ),
    "prod/size.yaml": manifest("size: 2").replace(", namespace: shop", ""),
    "prod/t/all.yaml": "\n---\n".join(
        (
            BUILTIN % "PatchStrategicMerge" + "paths: [size.yaml]",
            BUILTIN % "PatchJson6902"
            + f"target: {{{PINNED}, name: cart}}\n"
            + """jsonOp: '[{"op": "add", "path": "/spec/a", "value": 3}]'""",
            BUILTIN % "Replacement"
            + f"replacements: [{{source: {{{PINNED}, fieldPath: spec.size}}, "
            + f"targets: [{{select: {{{PINNED}}}, fieldPaths: [spec.b], options: {{create: true}}}}]}}]",
        )
    ),
    "prod/kustomization.yaml": f"""\
resources: [../base, cart.yaml]
namePrefix: p-
labels: [{{pairs: {{team: x}}, fields: [{{{PINNED}, path: spec/marks, create: true}}]}}]
transformers:
- ../shared
- t/all.yaml
- |
  apiVersion: builtin
  kind: PatchTransformer
  metadata: {{name: inline}}
  target: {{{PINNED}}}
  patch: |
    - {{op: replace, path: /spec/legacyPort, value: 81}} # Why
""",
}


def test_kustomize_builds_the_same_wherever_the_old_version_was_pinned(sh):
    more = {"a": INTEGER, "b": INTEGER, "marks": obj(team=STRING)}
    more["refs"] = {"type": "array", "items": obj(map=STRING, peer=STRING)}
    old, new = (obj(**each["properties"], **more) for each in (OLD, NEW))
    known = crd(versions=[version("v1beta1", old, storage=False), version("v1", new)])
    chart = write_chart(sh.home / "chart", crds=[known])
    files = {sh.write(f"git/{name}", text): text for name, text in SELECTING.items()}
    before = sh.kubectl("kustomize", "git/prod").out
    rewrite = "widgets.example.com=.spec.port = .spec.legacyPort | del(.spec.legacyPort)"

    sh.crdsafe("convert", "git", "--chart", chart, "--rewrite", rewrite, "--write", env=NO_CLUSTER)

    def moved(text):
        return text.replace("v1beta1", "v1").replace("legacyP", "p")

    effects = "map: p-map-", "peer: p-cart", "mark: shared", "team: x", "size: 2", "a: 3", "b: 2", "Port: 81"
    assert [each for each in effects if each not in before] == []
    after = sh.kubectl("kustomize", "git/prod").out
    assert load_documents(after, "") == load_documents(moved(before), "")
    assert {file: file.read_text() for file in files} == {file: moved(text) for file, text in files.items()}


def test_bad_input_writes_nothing_and_a_diff_commands_no_runner(sh):
    chart = write_chart(sh.home / "chart", crds=[crd(versions=VERSIONS)])
    good = sh.write("good.yaml", text := manifest().replace("é", "##[error]x"))
    sh.write("broken.yaml", "a: 1\n\tb: 2\n")
    for arguments, said in [
        (["broken.yaml", "--chart", chart], "broken.yaml, line 2"),
        (["missing.yaml", "--chart", chart], "cannot read missing.yaml"),
        (["--chart", chart, "--rewrite", "widgets.example.com=("], "not a valid jq program"),
        (["--chart", chart, "--rewrite", "widget.example.com=."], "Did you mean widgets.example.com?"),
        (["--chart", ""], "Name a chart"),
        ([], "no cluster is configured"),
    ]:
        assert said in sh.crdsafe("convert", good, *arguments, "--write", env=NO_CLUSTER, expect=1).err
    assert good.read_text() == text

    result = sh.crdsafe("convert", good, "--chart", chart, env=NO_CLUSTER)
    assert "##[" not in result.out
    assert "does not apply" in result.err
