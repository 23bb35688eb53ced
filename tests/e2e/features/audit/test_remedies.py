"""Each risk whose command changes something is set up, the command is pasted, and the risk is gone."""

import re
import shlex
import signal
import subprocess

import pytest

from kubectl_crdsafe.features.audit.state import WORST_FIRST
from tests.support.binaries import HELM_VERSIONS
from tests.support.builders import INTEGER, STRING, obj, version
from tests.support.charts import own
from tests.support.conversion import ConversionWebhook
from tests.support.plane import CRDS, wait_for
from tests.support.proxy import HangUp, Proxy
from tests.support.releases import edit_record, serving, wait_unserved
from tests.support.shell import Shell
from tests.support.shop import SMALL, WIDE, Shop
from tests.support.stored import MERGE, two_versions
from tests.support.stuck import CLEANUP, NOW, delete_namespace

# Their commands look or save: a person must decide what to change.
ONLY_SHOW = {"dead-webhook", "not-established", "controller-absent"}


def killed_at(sh, is_fatal, *arguments):
    """Run crdsafe, and kill it in place of the first request that `is_fatal` picks."""

    def handle(request, forward):
        if request.writes and "dryRun" not in request.path and is_fatal(request):
            process.kill()
            raise HangUp
        return forward()

    with Proxy(sh.plane, handle) as proxy:
        process = subprocess.Popen(["kubectl-crdsafe", *arguments], env=sh.env | proxy.env(sh.home))
        assert process.wait(300) == -signal.SIGKILL


def stored_at_both(shop, widgets, **extra):
    shop.sh.apply(two_versions(shop.group, "v1", **extra))
    widgets.apply("cart", finalizers=[CLEANUP] if extra else [])
    shop.sh.apply(two_versions(shop.group, "v2", **extra))


def terminating(shop, widgets):
    shop.sh.apply(shop.crd())
    widgets.apply("cart", finalizers=[CLEANUP])
    shop.sh.plane.api("DELETE", f"{CRDS}/{shop.name}")
    wait_for(lambda: "deletionTimestamp" in widgets.get("cart")["metadata"], "the deletion to begin")


def stored_version_missing(shop, widgets):
    stored_at_both(shop, widgets)
    shop.sh.plane.api("PATCH", f"{CRDS}/{shop.name}/status", {"status": {"storedVersions": ["v2"]}}, MERGE)
    shop.sh.apply(shop.crd(versions=[version("v2")]))


def unlistable(shop, _):
    shop.sh.apply(shop.crd(versions=[version(served=False)]))


def stale_crd(shop, _):
    shop.helm("install", shop.chart(crds=[shop.crd(SMALL)]))
    shop.helm(
        "upgrade", shop.chart(crds=[shop.crd(WIDE)], templates=[own(shop.widget(spec={"colour": "red"}))])
    )


def crd_abandoned(shop, _):
    shop.helm("install", shop.chart(crds=[shop.crd()]))
    moved = Shop(shop.sh, f"new.{shop.group}", shop.namespace).crd()
    shop.sh.apply(moved)
    shop.helm("upgrade", shop.chart(crds=[moved]))


def release_wedged(shop, _):
    shop.sh.apply(serving(shop, v1beta1=True))
    shop.helm("install", shop.chart(templates=[own(shop.widget(version="v1beta1"))]))
    shop.sh.apply(serving(shop, v1beta1=False))
    wait_unserved(shop, "v1beta1")


def release_unfinished(shop, _):
    shop.helm("install", shop.chart())
    edit_record(shop, 1, lambda record: record["info"].update(status="pending-upgrade"))


def managed_fields_stale(shop, widgets):
    latched = obj(size=INTEGER, latch={**STRING, "default": "shut"})
    shop.sh.apply(shop.crd(versions=[version("v1", storage=False), version("v2", latched)]))
    widgets.apply("cart")


def object_invalid(shop, widgets):
    shop.sh.apply(shop.crd())
    widgets.apply("cart", {"size": 4711})
    shop.sh.apply(shop.crd(obj(size={**INTEGER, "maximum": 9})))
    shop.sh.env["KUBE_EDITOR"] = "sed -i s/size:.4711/size:\\ 1/"


def rule_lifted(shop, widgets):
    frozen = {"x-kubernetes-validations": [{"rule": "self == oldSelf"}]}
    shop.sh.apply(shop.crd(WIDE | frozen))
    widgets.apply("cart", {"size": 1, "colour": "red"})
    shop.sh.crdsafe("backup", shop.name)
    shop.sh.apply(shop.crd(SMALL | frozen))
    wait_for(lambda: "colour" not in widgets.get("cart")["spec"], "the new schema")
    widgets.patch("cart", {"metadata": {"labels": {"written": "since"}}})
    killed_at(shop.sh, lambda request: "/widgets/" in request.path, "restore", "latest", "--yes")


def bypass_left(shop, widgets):
    with ConversionWebhook() as webhook:
        stored_at_both(shop, widgets, conversion=webhook.conversion)
        wait_for(
            lambda: widgets.at("v2").apply("new") and len(widgets.stored_versions()) == 2, "v2 to be stored"
        )
    delete_namespace(shop.sh.plane, shop.namespace)
    unstick = ("unstick", f"namespace/{shop.namespace}", *NOW, "--allow=dead-webhook")
    killed_at(shop.sh, lambda request: "/widgets/" in request.path, *unstick)


def templated(shop, _):
    shop.helm("install", shop.chart(templates=[shop.crd()]))


def release_gone(shop, _):
    marks = {"meta.helm.sh/release-name": "old", "meta.helm.sh/release-namespace": shop.namespace}
    shop.sh.apply(shop.crd(metadata={"annotations": marks}))


SCENES = {
    "terminating": terminating,
    "stored-version-missing": stored_version_missing,
    "unlistable": unlistable,
    "stale-crd": stale_crd,
    "values-pruned": stale_crd,
    "crd-abandoned": crd_abandoned,
    "release-wedged": release_wedged,
    "release-unfinished": release_unfinished,
    "managed-fields-stale": managed_fields_stale,
    "object-invalid": object_invalid,
    "rule-lifted": rule_lifted,
    "bypass-left": bypass_left,
    "upgrade-deletes": templated,
    "uninstall-deletes": templated,
    "stale-stored-versions": stored_at_both,
    "release-gone": release_gone,
}


def test_every_rule_of_the_audit_has_a_scene():
    assert sorted([*SCENES, *ONLY_SHOW]) == sorted(WORST_FIRST)


@pytest.mark.parametrize("rule", SCENES)
def test_the_printed_command_cures_the_risk(plane, tmp_path, group, namespace, widgets, rule):
    # Helm 4 refuses the values that Helm 3 lets the server prune.
    sh = Shell(plane, tmp_path, HELM_VERSIONS[0])
    shop = Shop(sh, group, namespace)
    SCENES[rule](shop, widgets)
    subject = ("--release", "shop", "-n", namespace) if rule == "release-unfinished" else (shop.name,)

    def commands():
        blocks = sh.crdsafe("status", *subject, "--check-objects").out.split("\n\n")
        lines = (line for block in blocks if block.startswith(f"{rule}  ") for line in block.splitlines())
        return [shlex.split(line)[1:] for line in lines if line.startswith("    $ ")]

    [command] = wait_for(commands, f"status to report {rule}")
    # This stands for the minute that unstick gives a deletion to finish by itself.
    patience = ["--min-age=0s"] if rule == "terminating" else []
    sh.run(*command, *patience, *(["--yes"] if "crdsafe" in command else []))

    def is_gone():
        return shop.live is None if rule in ("terminating", "crd-abandoned") else not commands()

    wait_for(is_gone, f"{rule} to go", timeout=20)


def test_a_cure_that_would_be_blocked_is_not_printed_and_the_others_still_share_theirs(shop):
    def moved(kind, old):
        return shop.crd(kind=kind, versions=[version("v1beta1", old, storage=False), version()])

    kinds = {"Widget": WIDE, "Gadget": SMALL, "Tool": SMALL}
    shop.sh.apply(*(shop.crd(kind=kind, versions=[version("v1beta1", old)]) for kind, old in kinds.items()))
    shop.create(spec={"colour": "red"}, version="v1beta1")
    hidden = moved("Widget", WIDE)
    hidden["spec"]["versions"][0]["served"] = False
    shop.sh.apply(hidden, moved("Gadget", SMALL), moved("Tool", SMALL))
    names = [f"{kind.lower()}s.{shop.group}" for kind in kinds]

    text = shop.sh.crdsafe("status", *names).out

    assert re.findall(r"\$ (.*)", text) == [f"kubectl crdsafe migrate {names[1]} {names[2]}"]
    assert "Its cure is blocked" in text
