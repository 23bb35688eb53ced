"""The recipes of docs/pipelines.md."""

import json
import re

import pytest
import yaml

from tests.support import binaries, forge
from tests.support.charts import when, write_chart
from tests.support.comments import Comment
from tests.support.shell import PROJECT
from tests.support.shop import SMALL, WIDE, WIDER
from tests.support.terraform import Terraform

EXAMPLES = PROJECT / "examples" / "pipelines"


@pytest.fixture
def runner_tools(sh):
    for program, version in ("jq", "1.8"), ("curl", "8"):
        (sh.tools / program).symlink_to(binaries.common(program, program, version))


def github_action(sh, url, token, *, args="'charts/shop' --release shop\n-n shop", key="", matrix=None):
    action = yaml.safe_load((PROJECT / "action.yml").read_text())
    assert "default" not in action["inputs"]["key"]
    expressions = {
        "inputs.args": args,
        "inputs.key": key,
        "inputs.token": token,
        "toJSON(matrix)": json.dumps(matrix, indent=2),
        "github.event.pull_request.number": "7",
    }
    step = action["runs"]["steps"][-1]
    runner = {
        "API_URL": url,
        "REPOSITORY": "acme/shop",
        "JOB": "crds",
        "ACTION_PATH": PROJECT,
        "STEP_SUMMARY": sh.home / "s",
    }
    env = {name: evaluated(value, expressions) for name, value in step["env"].items()}
    env |= {f"GITHUB_{name}": str(value) for name, value in runner.items()}
    return sh.run("bash", "-eo", "pipefail", "-c", step["run"], env=env, expect=None)


def evaluated(text, expressions):
    """GitHub's `${{ a || b }}`, where every name must be known."""

    def value(found):
        return next(filter(None, [expressions[name] for name in found[1].split(" || ")]), "")

    return re.sub(r"\$\{\{ (.*?) }}", value, text)


def gitlab_job(sh, url, token, *, matrix=None, index=1):
    [script] = yaml.safe_load((EXAMPLES / "gitlab-ci.yaml").read_text())["crds"]["script"]
    name = f"crds: [{', '.join(matrix.values())}]" if matrix else "crds"
    runner = {
        "API_V4_URL": url,
        "MERGE_REQUEST_PROJECT_ID": "3",
        "MERGE_REQUEST_IID": "7",
        "JOB_NAME": name,
        "JOB_NAME_SLUG": re.sub("[^a-z0-9]", "-", name.lower())[:63].strip("-"),
        **({"NODE_INDEX": str(index)} if matrix else {}),
    }
    env = {"CRDSAFE_GITLAB_TOKEN": token} | {f"CI_{name}": value for name, value in runner.items()}
    return sh.run("sh", "-ec", script, env=env, expect=None)


@pytest.mark.parametrize(
    ("api", "job"), [(forge.GITHUB, github_action), (forge.GITLAB, gitlab_job)], ids=["github", "gitlab"]
)
@pytest.mark.usefixtures("runner_tools")
def test_the_gate_keeps_one_comment_of_its_own_up_to_date_and_exits_as_the_check_did(shop, api, job):
    sh, chart, marker = shop.sh, shop.sh.home / "charts" / "shop", "<!-- crdsafe crds -->\n"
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


LEGS = [{"cluster": name} for name in ("eu/a", "eu-a", "x" * 70 + "1", "x" * 70 + "2", "--> @octocat\n")]


def markers(server):
    return [comment.partition("\n### crdsafe")[0] for comment in server.own]


@pytest.mark.usefixtures("runner_tools")
def test_each_leg_of_a_github_matrix_keeps_its_own_comment(sh):
    with forge.Forge(forge.GITHUB, []) as server:
        for leg in LEGS:
            github_action(sh, server.url, forge.TOKEN, matrix=leg | {"tier": {"a": 1}})
        for leg in reversed(LEGS):
            github_action(sh, server.url, forge.TOKEN, matrix={"tier": {"a": 1}} | leg)
    assert len(set(markers(server))) == len(server.own) == len(LEGS)
    assert all(re.fullmatch(r"<!-- crdsafe crds \d+ -->", marker) for marker in markers(server))


@pytest.mark.usefixtures("runner_tools")
def test_each_leg_of_a_gitlab_matrix_keeps_its_own_comment(sh):
    with forge.Forge(forge.GITLAB, []) as server:
        for index, leg in (*enumerate(LEGS, 1), *enumerate(reversed(LEGS), 1)):
            gitlab_job(sh, server.url, forge.TOKEN, matrix=leg, index=index)
    assert len(set(markers(server))) == len(server.own) == len(LEGS)
    assert all(re.fullmatch(r"<!-- crdsafe [-a-z0-9]+ \d+ -->", marker) for marker in markers(server))


@pytest.mark.usefixtures("runner_tools")
def test_a_given_key_is_the_whole_key_and_cannot_end_the_html_comment(sh):
    with forge.Forge(forge.GITHUB, []) as server:
        for leg in LEGS[:2]:
            for key in "prod > eu", "a --> b --!> c":
                github_action(sh, server.url, forge.TOKEN, key=key, matrix=leg)
    assert markers(server) == ["<!-- crdsafe prod > eu -->", "<!-- crdsafe a --%3E b --!%3E c -->"]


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
