"""The recipes of docs/pipelines.md."""

import pytest
import yaml

from tests.support import binaries, forge
from tests.support.charts import when, write_chart
from tests.support.comments import Comment
from tests.support.shell import PROJECT
from tests.support.shop import SMALL, WIDE, WIDER
from tests.support.terraform import Terraform

EXAMPLES = PROJECT / "examples" / "pipelines"


def github_action(sh, url, token):
    step = yaml.safe_load((PROJECT / "action.yml").read_text())["runs"]["steps"][-1]
    given = {"ARGS": "'charts/shop' --release shop\n-n shop", "KEY": "crds", "TOKEN": token, "NUMBER": "7"}
    assert given.keys() == step["env"].keys()
    runner = {
        "API_URL": url,
        "REPOSITORY": "acme/shop",
        "ACTION_PATH": PROJECT,
        "STEP_SUMMARY": sh.home / "s",
    }
    env = given | {f"GITHUB_{name}": str(value) for name, value in runner.items()}
    return sh.run("bash", "-eo", "pipefail", "-c", step["run"], env=env, expect=None)


def gitlab_job(sh, url, token):
    [script] = yaml.safe_load((EXAMPLES / "gitlab-ci.yaml").read_text())["crds"]["script"]
    runner = {
        "API_V4_URL": url,
        "MERGE_REQUEST_PROJECT_ID": "3",
        "MERGE_REQUEST_IID": "7",
        "JOB_NAME_SLUG": "crds",
    }
    env = {"CRDSAFE_GITLAB_TOKEN": token} | {f"CI_{name}": value for name, value in runner.items()}
    return sh.run("sh", "-ec", script, env=env, expect=None)


@pytest.mark.parametrize(
    ("api", "job"), [(forge.GITHUB, github_action), (forge.GITLAB, gitlab_job)], ids=["github", "gitlab"]
)
def test_the_gate_keeps_one_comment_of_its_own_up_to_date_and_exits_as_the_check_did(shop, api, job):
    sh, chart, marker = shop.sh, shop.sh.home / "charts" / "shop", "<!-- crdsafe crds -->\n"
    for program, version in ("jq", "1.8"), ("curl", "8"):
        (sh.tools / program).symlink_to(binaries.common(program, program, version))
    sh.apply(shop.crd(WIDE))
    shop.create(spec={"colour": "red"})

    with forge.Forge(api, [f"{marker}Safe."] * 100) as server:

        def verdict():
            code = job(sh, server.url, forge.TOKEN).code
            [comment] = server.own
            return code, Comment(comment.removeprefix(marker)).title.split()[1]

        write_chart(chart, crds=[shop.crd(SMALL)])
        assert verdict() == (3, "Blocked")
        write_chart(chart, crds=[shop.crd(WIDER)])
        assert verdict() == (0, "Safe:")
        refused = job(sh, server.url, "read-only")
        assert (refused.code, "could not comment" in refused.out + refused.err) == (0, True)
        (chart / "Chart.yaml").unlink()
        assert verdict() == (1, "Not")


def test_linters_accept_the_recipes(sh):
    shellcheck = binaries.from_conda_forge("shellcheck", "0.11", "shellcheck")
    sh.run(binaries.from_conda_forge("actionlint", "1.7", "actionlint"), EXAMPLES / "pull-request.yaml")
    sh.run(shellcheck, EXAMPLES / "github-gate.sh", EXAMPLES / "terraform" / "apply.sh")


def test_the_terraform_module_takes_crds_into_the_templates_and_stops_on_a_blocked_change(shop):
    terraform = Terraform(shop.sh)
    terraform.write(f"""
        variable "chart" {{}}
        variable "staged" {{ default = 1 }}
        locals {{ values = ["crds: false", sensitive("crds: true\\npassword: hunter2")] }}
        module "crds" {{
          count     = var.staged
          source    = "{EXAMPLES / "terraform"}"
          context   = "test"
          name      = "shop"
          namespace = "{shop.namespace}"
          chart     = var.chart
          values    = local.values
        }}
        resource "helm_release" "shop" {{
          name       = "shop"
          namespace  = "{shop.namespace}"
          chart      = var.chart
          values     = local.values
          depends_on = [module.crds]
        }}""")

    def templated(spec):
        return f"-var=chart={shop.chart(templates=[when('.Values.crds', shop.crd(spec))])}"

    terraform.apply(f"-var=chart={shop.chart(crds=[shop.crd(SMALL)])}")
    cart, moved = shop.create(), templated(WIDE)
    said = terraform.apply(moved, "-var=staged=0", expect=1).err
    assert "invalid ownership metadata" in " ".join(said.split())
    terraform.apply(moved)
    assert (shop.revision(), shop.fields) == (2, {"size", "colour"})
    terraform.apply(again := templated(WIDER))
    assert (shop.revision(), shop.fields) == (3, {"size", "colour", "weight"})
    terraform.run("plan", again, "-detailed-exitcode")

    shop.create("search", spec={"colour": "red"})
    blocked = terraform.apply(templated(SMALL), expect=1)
    assert "BLOCK  field-removed" in blocked.err
    # The Helm provider prints the release's values itself.
    assert "hunter2" not in blocked.out.partition("(local-exec)")[2] + blocked.err
    assert (shop.revision(), shop.get("search")["spec"], shop.still_has(cart)) == (3, {"colour": "red"}, True)


@pytest.mark.parametrize(
    ("tool", "manager", "mark"),
    [
        ("argocd", "argocd-controller", "a=b"),
        ("flux", "kustomize-controller", "kustomize.toolkit.fluxcd.io/name=a"),
    ],
)
def test_an_export_is_checked_against_what_a_gitops_controller_applied(shop, tool, manager, mark):
    """kubectl stands in for the controller, under its name."""
    sh = shop.sh
    sh.crdsafe("export", shop.chart(crds=[shop.crd(WIDE)]), "--for", tool, "--output-dir", "crds")
    sh.kubectl("apply", "--server-side", f"--field-manager={manager}", "-f", "crds")
    sh.kubectl("label", "crd", shop.name, mark)
    sh.crdsafe("export", shop.chart(crds=[shop.crd(WIDER)]), "--for", tool, "--output-dir", "crds")
    report = sh.crdsafe("diff", "-f", "crds", "--allow", "foreign-owner", "-o", "json")
    assert (report.json()["verdict"], report.findings()["foreign-owner"]["waived"]) == ("safe", True)
