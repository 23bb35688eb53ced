"""The render begins before the planner has loaded, and the release is read beside it."""

import json
import os
import shlex

import pytest

from tests.support.charts import config_map
from tests.support.shop import SMALL, WIDE


def through(shop, script):
    """Runs the plugin with a Helm that is this script. `helm` there is the real one."""
    helm = shop.sh.write("wrapped-helm", f"#!/bin/sh\n{script}")
    helm.chmod(0o755)

    def run(*words, **how):
        return shop.sh.run("helm-crdsafe", *words, "-n", shop.namespace, env={"HELM_BIN": str(helm)}, **how)

    return run


def upgrade_beside(shop, commands, *words, expect=0):
    """Others run these commands late in the render, once the release has been read. Gives the report."""
    rivals = " && ".join(shlex.join(map(str, command)) for command in commands)
    script = f"""#!/bin/sh
        helm "$@" || exit
        mkdir once 2>/dev/null || exit 0
        until grep -q 'GET .*/sh.helm.release.v1.shop' log; do sleep 0.1; done
        ({rivals}) >/dev/null"""
    helm = shop.sh.write("wrapped-helm", script)
    helm.chmod(0o755)
    command = "helm-crdsafe", "upgrade", "shop", *words, "-n", shop.namespace
    env = {"HELM_BIN": str(helm), "HELM_DEBUG": "true"}
    shop.sh.run("sh", "-c", '"$@" 2>log', "sh", *command, env=env, expect=expect)
    return (shop.sh.home / "log").read_text()


@pytest.mark.parametrize("verb", ["upgrade", "diff"])
def test_the_render_that_began_early_is_the_only_one(helm_shop, verb):
    shop = helm_shop
    chart = shop.chart(templates=[config_map()])
    shop.helm("install", chart)

    through(shop, 'echo "$*" >>runs; exec helm "$@"')(verb, "shop", chart, "-f", "-", stdin="a: 1")

    runs = (shop.sh.home / "runs").read_text().splitlines()
    assert ["--dry-run=server" in run for run in runs] == [True, False][: 2 if verb == "upgrade" else 1]


@pytest.mark.parametrize(("verbs", "revision"), [(["upgrade"], 3), (["uninstall", "install"], 2)])
def test_a_revision_that_is_deployed_during_the_render_is_planned_against(helm_shop, verbs, revision):
    shop = helm_shop
    shop.sh.apply(shop.crd(WIDE))
    cart = shop.create(spec={"colour": "red"})
    bare, holding = shop.chart(templates=[config_map()]), shop.chart(templates=[shop.crd(WIDE)])
    shop.helm("install", bare)
    given = {verb: () if verb == "uninstall" else (holding, "--take-ownership") for verb in verbs}
    rivals = [("helm", verb, "shop", *words, "-n", shop.namespace) for verb, words in given.items()]

    said = upgrade_beside(shop, rivals, bare)

    assert "leaves the release, and is kept" in said
    assert shop.revision() == revision
    assert shop.still_has(cart)


def test_bad_input_leaves_no_helm_running(helm_shop):
    shop = helm_shop
    policy = shop.sh.home / "policy.yaml"
    # A pipe holds the plugin back until Helm has started.
    os.mkfifo(policy)
    run = through(shop, f"echo $$ >pid; echo 'nonsense: 1' >{policy}; exec sleep 300")

    said = run("upgrade", "shop", shop.chart(templates=[shop.crd(SMALL)]), "--policy", policy, expect=1).err

    assert "nonsense" in said
    with pytest.raises(ProcessLookupError):
        os.kill(int((shop.sh.home / "pid").read_text()), 0)


def test_a_crd_that_is_changed_during_the_render_is_planned_against(helm_shop):
    shop = helm_shop
    chart = shop.chart(templates=[shop.crd(SMALL)])
    shop.helm("install", chart)
    shop.create()
    spec = json.dumps({"spec": shop.crd(WIDE)["spec"]})
    widen = "kubectl", "patch", "crd", shop.name, "--type=merge", "-p", spec
    colour = '{"spec": {"colour": "red"}}'
    paint = "kubectl", "patch", shop.name, "cart", "-n", shop.namespace, "--type=merge", "-p", colour

    said = upgrade_beside(shop, [widen, ("sleep", 1), paint], chart, expect=3)

    assert shop.get()["spec"] == {"size": 1, "colour": "red"}
    assert "field-removed" in said
