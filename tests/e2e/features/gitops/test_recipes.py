"""The recipes of docs/pipelines.md."""

import json
import re
import shutil
from functools import partial

import pytest
import yaml

from tests.support import binaries, forge
from tests.support.charts import when, write_chart
from tests.support.comments import Comment
from tests.support.gitops import URL, flux_kustomization
from tests.support.shell import PROJECT
from tests.support.shop import SMALL, WIDE, WIDER
from tests.support.terraform import Terraform

EXAMPLES = PROJECT / "examples" / "pipelines"
GITLAB_JOB = yaml.safe_load((EXAMPLES / "gitlab-ci.yaml").read_text())["crds"]
TARGET, JOB_TOKEN = "release/1", "token-of-the-checkout"


@pytest.fixture
def runner_tools(sh):
    for program, version in ("jq", "1.8"), ("curl", "8"):
        (sh.tools / program).symlink_to(binaries.common(program, program, version))


def github_action(
    sh,
    url,
    token,
    *,
    args="'charts/shop' --release shop\n-n shop",
    key="",
    matrix=None,
    number="7",
    folder=".",
):
    action = yaml.safe_load((PROJECT / "action.yml").read_text())
    assert "default" not in action["inputs"]["key"]
    expressions = {
        "inputs.args": args,
        "inputs.key": key,
        "inputs.token": token,
        "toJSON(matrix)": json.dumps(matrix, indent=2),
        "github.event.pull_request.number": number,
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
    return sh.run("bash", "-eo", "pipefail", "-c", f"cd {folder}\n{step['run']}", env=env, expect=None)


def evaluated(text, expressions):
    """GitHub's `${{ a || b }}`, where every name must be known."""

    def value(found):
        return next(filter(None, [expressions[name] for name in found[1].split(" || ")]), "")

    return re.sub(r"\$\{\{ (.*?) }}", value, text)


def check_out(sh, *, whole):
    """The branch `change` of the `repo` fixture, with no other ref, from a URL that holds a token."""
    shutil.rmtree(sh.home / "job", ignore_errors=True)
    if not (origin := sh.home / JOB_TOKEN).exists():
        origin.symlink_to(sh.home / "fleet")
    sh.run("git", "init", "job")
    git = partial(sh.run, "git", "-C", "job")
    git("remote", "add", "origin", f"file://{origin}")
    git("fetch", "--no-tags", *([] if whole else ["--depth=1"]), "origin", "change")
    git("checkout", "--detach", "FETCH_HEAD")
    return git


def github_workflow(sh, url, token, *, queued=False):
    workflow = yaml.safe_load((EXAMPLES / "pull-request.yaml").read_text())
    checkout, target, gate = workflow["jobs"]["check"]["steps"]
    # What actions/checkout does with these two inputs.
    git = check_out(sh, whole=(whole := checkout["with"]["fetch-depth"] == 0))
    if whole:
        git("fetch", "--tags", "origin")
    if checkout["with"]["persist-credentials"] is False:
        git("remote", "set-url", "origin", URL)
    event = {
        "github.base_ref": "" if queued else TARGET,
        "github.event.merge_group.base_ref": f"refs/heads/{TARGET}" if queued else "",
    }
    env = {name: evaluated(value, event) for name, value in target["env"].items()}
    sh.run("bash", "-ec", target["run"], env=env | {"GITHUB_OUTPUT": str(output := sh.write("output"))})
    name, _, value = output.read_text().strip().partition("=")
    args = evaluated(gate["with"]["args"], {f"steps.{target['id']}.outputs.{name}": value})
    return github_action(sh, url, token, args=args, number="" if queued else "7", folder="job")


def gitlab_pipeline(sh, url, token):
    check_out(sh, whole=GITLAB_JOB["variables"]["GIT_DEPTH"] == "0")
    return gitlab_job(sh, url, token, folder="job")


def gitlab_job(sh, url, token, *, matrix=None, index=1, folder="."):
    [script] = GITLAB_JOB["script"]
    name = f"crds: [{', '.join(matrix.values())}]" if matrix else "crds"
    runner = {
        "API_V4_URL": url,
        "MERGE_REQUEST_PROJECT_ID": "3",
        "MERGE_REQUEST_IID": "7",
        "MERGE_REQUEST_TARGET_BRANCH_NAME": TARGET,
        "PROJECT_URL": URL,
        "JOB_NAME": name,
        "JOB_NAME_SLUG": re.sub("[^a-z0-9]", "-", name.lower())[:63].strip("-"),
        **({"NODE_INDEX": str(index)} if matrix else {}),
    }
    env = {"CRDSAFE_GITLAB_TOKEN": token} | {f"CI_{name}": value for name, value in runner.items()}
    return sh.run("sh", "-ec", f"cd {folder}\n{script}", env=env, expect=None)


@pytest.fixture
def propose(shop, repo):
    """Commits a CRD with this schema to the branch `change`, whose target has moved on since it began."""

    def commit(spec):
        repo.write("crds/widgets.yaml", shop.crd(spec))
        repo.commit()

    shop.sh.apply(shop.crd(WIDE))
    shop.create(spec={"colour": "red"})
    repo.write("clusters/prod/crds.yaml", flux_kustomization("crds", "./crds"))
    commit(WIDE)
    repo.git("switch", "--create", TARGET)
    repo.write("README.md", "Later.")
    repo.commit()
    repo.git("tag", "v1.0.0")
    repo.git("switch", "--create", "change", "main")
    return commit


@pytest.mark.parametrize(
    ("api", "job"),
    [(forge.GITHUB, github_workflow), (forge.GITLAB, gitlab_pipeline)],
    ids=["github", "gitlab"],
)
@pytest.mark.usefixtures("runner_tools")
def test_the_gate_keeps_one_comment_of_its_own_up_to_date_and_exits_as_the_check_did(
    sh, repo, propose, api, job
):
    marker = "<!-- crdsafe crds -->\n"
    with forge.Forge(api, [f"{marker}Safe."] * 100) as server:

        def verdict():
            code = job(sh, server.url, forge.TOKEN).code
            [comment] = server.own
            return code, Comment(comment.removeprefix(marker)).title.split()[1].rstrip(".:")

        propose(SMALL)
        assert verdict() == (3, "Blocked")
        propose(WIDER)
        assert verdict() == (0, "Nothing")
        git = partial(sh.run, "git", "-C", "job")
        assert git("merge-base", "origin/main", "v1.0.0").out == repo.git("rev-parse", "main").out
        assert git("rev-parse", "--is-shallow-repository").out == "false\n"
        assert JOB_TOKEN not in (sh.home / "job" / ".git" / "config").read_text()
        refused = job(sh, server.url, "read-only")
        assert (refused.code, "could not comment" in refused.out + refused.err) == (0, True)
        repo.git("branch", "--delete", "--force", TARGET)
        assert verdict() == (1, "Not")


@pytest.mark.usefixtures("runner_tools")
def test_the_workflow_starts_on_every_change_and_blocks_in_a_merge_queue(sh, propose):
    events = yaml.load((EXAMPLES / "pull-request.yaml").read_text(), yaml.BaseLoader)["on"]
    assert {event: list(filters) for event, filters in events.items()} == {
        "pull_request": ["types"],
        "merge_group": [],
    }
    propose(SMALL)
    with forge.Forge(forge.GITHUB, []) as server:
        queued = github_workflow(sh, server.url, forge.TOKEN, queued=True)
    assert (queued.code, server.own, "could not comment" in queued.out) == (3, [], False)
    assert "field-removed" in (sh.home / "s").read_text()


@pytest.mark.usefixtures("runner_tools")
def test_the_action_takes_any_arguments_of_diff(shop):
    shop.sh.apply(shop.crd(WIDE))
    shop.create(spec={"colour": "red"})
    write_chart(shop.sh.home / "charts" / "shop", crds=[shop.crd(SMALL)])
    with forge.Forge(forge.GITHUB, []) as server:
        assert github_action(shop.sh, server.url, forge.TOKEN).code == 3
    assert "field-removed" in server.own[0]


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
    sh.run(shellcheck, "--shell=sh", "-", stdin=GITLAB_JOB["script"][0])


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
