"""The recipes of docs/pipelines.md."""

import shutil

import pytest
import yaml

from tests.support import binaries
from tests.support.charts import write_chart
from tests.support.comments import Comment
from tests.support.shell import PROJECT
from tests.support.shop import SMALL, WIDE, WIDER

EXAMPLES = PROJECT / "examples" / "pipelines"


def test_the_pull_request_check_comments_and_then_fails(shop):
    """GitHub is not reached: a script in place of `gh` prints the comment."""
    sh, workflow = shop.sh, EXAMPLES / "pull-request.yaml"
    sh.run(binaries.from_conda_forge("actionlint", "1.7", "actionlint"), workflow)
    sh.apply(shop.crd(WIDE))
    shop.create(spec={"colour": "red"})
    write_chart(sh.home / "charts" / "shop", crds=[shop.crd(SMALL)])
    sh.use_contexts(staging=sh.plane.kubeconfig_data(), prod=sh.plane.kubeconfig_data())
    sh.write("bin/gh", '#!/bin/sh\n[ "$1 $2 $3 $4" = "pr comment 7 --body-file" ] && cat "$5"\n').chmod(0o755)
    script = yaml.safe_load(workflow.read_text())["jobs"]["check"]["steps"][-1]["run"]
    posted = sh.run("sh", "-ec", script, env={"NUMBER": "7"}, expect=3)
    assert Comment(posted.out).title == "crdsafe: 2 clusters: 2 blocked."


def test_terraform_applies_a_safe_change_stops_on_a_blocked_one_and_destroys_nothing(shop):
    sh, program = shop.sh, binaries.common("terraform", "terraform", "1.15")
    shutil.copy(EXAMPLES / "terraform" / "main.tf", sh.home)

    def terraform(verb, spec, **options):
        sh.crdsafe("export", shop.chart(crds=[shop.crd(spec)]), "--output-dir", "crds")
        flags = "-auto-approve", "-no-color", "-var=context=test"
        return sh.run(program, verb, *flags, env={"CHECKPOINT_DISABLE": "1"}, **options)

    terraform("apply", WIDE)
    cart = shop.create(spec={"colour": "red"})
    assert "BLOCK  field-removed" in terraform("apply", SMALL, expect=1).err
    terraform("destroy", SMALL)
    assert shop.still_has(cart)
    assert shop.fields == {"size", "colour"}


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
