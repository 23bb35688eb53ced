import json

from tests.support.builders import crd, widget
from tests.support.charts import write_chart
from tests.support.gitops import SCHEMAS, application, helm_release
from tests.support.terraform import Terraform

RELEASE = """
resource "helm_release" "shop" {{
  name      = "shop"
  namespace = "{namespace}"
  chart     = "../{chart}"
  {more}
}}
"""


def gate(terraform, *arguments, expect=0):
    plan = terraform.plan_file(*arguments)
    return terraform.sh.crdsafe("diff", "--terraform-plan", plan, "-o", "json", expect=expect)


def test_the_gate_predicts_what_terraform_does(sh, group, namespace):
    terraform, name = Terraform(sh), f"widgets.{group}"
    write_chart(sh.home / "old", "1.0.0", crds=[crd(group, SCHEMAS["1.0.0"])])
    write_chart(sh.home / "stale", "1.0.1", crds=[crd(group, SCHEMAS["1.1.0"])])
    write_chart(sh.home / "moved", "1.1.0", templates=[crd(group, SCHEMAS["1.1.0"])])
    (terraform.folder / "shop").mkdir()

    def configure(chart, more=""):
        (terraform.folder / "shop/main.tf").write_text(
            RELEASE.format(namespace=namespace, chart=chart, more=more)
        )

    configure("old")
    terraform.write('module "shop" { source = "./shop" }')
    terraform.apply()
    sh.apply(widget(group, namespace=namespace))

    configure("stale")
    assert list(gate(terraform).findings()) == ["stale-crd"]

    configure("moved")
    (found,) = gate(terraform, expect=3).findings("block").values()
    assert (found["rule"], found["file"], found["line"]) == ("ownership-refused", "terraform/shop/main.tf", 2)
    assert "invalid ownership metadata" in " ".join(terraform.apply(expect=1).err.split())

    configure("moved", "take_ownership = true")
    gate(terraform)
    terraform.apply()

    assert gate(terraform, "-destroy", expect=3).findings("block")["helm-deletes-crd"]["objectCount"] == 1
    terraform.destroy()
    assert sh.crd(name) is None or "deletionTimestamp" in sh.crd(name)["metadata"]


def test_no_sensitive_value_reaches_a_report(sh, group, namespace):
    terraform = Terraform(sh)
    names = "{{ .Values.token }}", "{{ .Values.login.password }}"
    invalid = [widget(group, name, {"size": "large"}) for name in names]
    failure = "{{ if .Values.fail }}{{ fail (.Values.token | b32enc) }}{{ end }}"
    write_chart(sh.home / "chart", templates=[crd(group), *invalid, failure])
    more = """set_sensitive = [{ name = "token", value = "hunter2-token" }]
      values = [sensitive("login: {password: hunter2-password}"), "fail: ${count.index == 1}"]
      count = 2"""
    terraform.write(RELEASE.format(namespace=namespace, chart="chart", more=more))
    plan = terraform.plan_file()

    reports = [
        sh.crdsafe("diff", "--terraform-plan", plan, "-v", "--debug", "-o", output, expect=3)
        for output in ("json", "text", "markdown", "github")
    ]

    assert {rule: f["objectCount"] for rule, f in reports[0].findings().items()} == {
        "manifest-invalid": 2,
        "release-unreadable": 0,
    }
    for report in reports:
        assert "hunter2" not in report.out + report.err
        assert "NB2W45DF" not in report.out + report.err


def test_a_crd_in_a_kubernetes_manifest(sh, group, namespace):
    terraform = Terraform(sh)
    definition = terraform.folder / "crd.json"
    definition.write_text(json.dumps(crd(group, SCHEMAS["1.0.0"])))
    resource = 'resource "kubernetes_manifest" "{}" {{ manifest = jsondecode(file("crd.json")) }}\n'
    terraform.write(resource.format("widgets"))
    terraform.apply()
    sh.wait_established(f"widgets.{group}")
    sh.apply(widget(group, spec={"legacy": "x"}, namespace=namespace))

    assert gate(terraform, "-destroy", expect=3).findings("block").keys() == {"crd-pruned"}
    (terraform.folder / "again.tf").write_text(resource.format("again"))
    assert gate(terraform, expect=3).findings("block").keys() == {"ownership-refused"}
    (terraform.folder / "again.tf").unlink()
    definition.write_text(json.dumps(crd(group, SCHEMAS["2.0.0"])))
    assert gate(terraform, expect=3).findings("block").keys() == {"field-removed"}


def test_a_namespace_that_is_destroyed_takes_its_objects(sh, group):
    terraform, name = Terraform(sh), group.replace(".", "-")
    terraform.write(f'resource "kubernetes_namespace_v1" "shop" {{\n metadata {{ name = "{name}" }}\n}}')
    gate(terraform)
    terraform.apply()
    sh.apply(crd(group))
    sh.apply(widget(group, namespace=name))

    assert gate(terraform, "-destroy", expect=3).findings("block").keys() == {"deletion-cascades"}


def test_a_crd_in_a_kubectl_manifest(sh, group, namespace):
    terraform = Terraform(sh)

    def configure(body, more=""):
        terraform.write(
            'resource "terraform_data" "late" {}\n'
            f'resource "kubectl_manifest" "widgets" {{\n yaml_body = {body}\n {more}\n}}'
        )

    for version, schema in SCHEMAS.items():
        (terraform.folder / version).write_text(json.dumps(crd(group, schema)))
    configure('file("1.0.0")')
    terraform.apply()
    sh.wait_established(f"widgets.{group}")
    sh.apply(widget(group, spec={"legacy": "x"}, namespace=namespace))
    assert gate(terraform, "-destroy", expect=3).findings("block").keys() == {"crd-pruned"}

    configure('file("2.0.0")')
    (found,) = gate(terraform, expect=3).findings("block").values()
    assert (found["rule"], found["path"]) == ("field-removed", ".spec.legacy")
    assert "withheld" not in str(found)

    configure('"${file("1.0.0")} # ${terraform_data.late.id}"')
    late = gate(terraform, "-replace=terraform_data.late", expect=3).findings("block")
    assert "known only after the apply" in late["release-unreadable"]["message"]

    configure('file("1.0.0")', "apply_only = true")
    terraform.apply()
    gate(terraform, "-destroy")
    terraform.destroy()
    assert "deletionTimestamp" not in sh.crd(f"widgets.{group}")["metadata"]


def test_a_release_that_is_destroyed_as_a_manifest_is_named(sh, namespace):
    def report(content, expect):
        change = {"actions": ["delete"], "before": {"manifest": content}}
        resource = {"address": "kubernetes_manifest.it", "type": "kubernetes_manifest", "change": change}
        plan = sh.home / "plan.json"
        plan.write_text(json.dumps({"resource_changes": [resource]}))
        return sh.crdsafe("diff", "--terraform-plan", plan, "-o", "json", expect=expect)

    (found,) = report(helm_release(namespace), 3).json()["findings"]
    assert found["message"] == "it deletes HelmRelease shop, which was not followed"
    # With no finalizer, Argo CD deletes nothing that it deployed.
    assert report(application(namespace, {}), 0).json()["findings"] == []
