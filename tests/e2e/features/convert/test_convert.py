import shlex

import pytest

from tests.support.builders import INTEGER, crd, obj, version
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
