import base64
import os
import pty
import subprocess

import pytest

from tests.support.builders import STRING, obj
from tests.support.plane import CRDS
from tests.support.shell import Shell
from tests.support.shop import SMALL, WIDE, WIDER, Shop

MERGE = "application/merge-patch+json"


def actions(result):
    return [entry["action"] for entry in result.json()["crds"]]


@pytest.mark.parametrize("which", ["plane", "old_plane"])
def test_create_update_and_then_no_write(request, which, tmp_path, group):
    shop = Shop(Shell(request.getfixturevalue(which), tmp_path), group, "default")

    assert actions(shop.crdsafe("diff", shop.crd(), flags=["--detailed-exitcode"], expect=2)) == ["create"]
    assert shop.live is None
    shop.crdsafe("apply", shop.crd())
    assert shop.sh.plane.request("GET", shop.path()).status == 200, "it is served once apply returns"
    updated = shop.crdsafe("apply", shop.crd(WIDE))
    written = shop.live
    again = shop.crdsafe("apply", shop.crd(WIDE), flags=["--detailed-exitcode"])

    assert shop.fields == {"size", "colour"}
    assert [step["status"] for step in updated.json()["steps"]] == ["done"] * 3
    assert (again.json()["verdict"], shop.live) == ("unchanged", written)


@pytest.mark.parametrize("installer", [["create"], ["apply"], ["apply", "--server-side"]], ids=" ".join)
def test_the_live_spec_ends_equal_to_the_source_whoever_wrote_it(shop, installer):
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1"}}
    old = shop.crd(WIDE, conversion={"strategy": "Webhook", "webhook": webhook})
    old["spec"]["names"]["shortNames"] = ["wd"]
    old["metadata"]["annotations"] = {"helm.sh/resource-policy": "keep"}
    shop.sh.kubectl(*installer, "-f", shop.sh.write("old.json", old))
    shop.sh.kubectl("label", "crd", shop.name, "team=payments")
    shop.sh.plane.api(
        "PATCH", f"{CRDS}/{shop.name}?fieldManager=x", {"spec": {"names": {"categories": ["a"]}}}, MERGE
    )

    shop.crdsafe("apply", shop.crd(SMALL))

    live = shop.live
    assert live["spec"]["conversion"] == {"strategy": "None"}
    assert live["spec"]["names"].keys() == {"kind", "listKind", "plural", "singular"}
    assert live["metadata"]["labels"] == {"team": "payments"}
    shop.sh.kubectl("apply", "--server-side", "-f", shop.sh.write("next.json", shop.crd(WIDE)))
    assert shop.annotations["helm.sh/resource-policy"] == "keep"


@pytest.mark.parametrize("stated", [None, "", "Cg=="])
def test_an_injected_ca_bundle_survives(shop, stated):
    def source(spec):
        config = {"url": "https://127.0.0.1:1"} | ({} if stated is None else {"caBundle": stated})
        return shop.crd(
            spec,
            conversion={
                "strategy": "Webhook",
                "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": config},
            },
        )

    shop.crdsafe("apply", source(SMALL))
    bundle = base64.b64encode(shop.sh.plane.ca_file.read_bytes()).decode()
    injection = {"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": bundle}}}}}
    shop.sh.plane.api("PATCH", f"{CRDS}/{shop.name}?fieldManager=cainjector", injection, MERGE)
    assert actions(shop.crdsafe("diff", source(SMALL))) == ["unchanged"]

    shop.crdsafe("apply", source(WIDE))

    assert shop.live["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"] == bundle


def test_a_conversion_block_that_a_controller_wrote_survives(shop):
    shop.crdsafe("apply", shop.crd())
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1"}}
    patch = {"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}
    shop.sh.plane.api("PATCH", f"{CRDS}/{shop.name}?fieldManager=operator", patch, MERGE)

    for schema in WIDE, SMALL:
        shop.crdsafe("apply", shop.crd(schema))

    assert shop.live["spec"]["conversion"] == patch["spec"]["conversion"]


@pytest.mark.parametrize(
    ("bad", "is_predicted"),
    [
        ({**STRING, "x-kubernetes-validations": [{"rule": "self.nope()"}]}, False),
        ({**STRING, "x-kubernetes-validations": [{"rule": "self.nope"}]}, True),
        ({**STRING, "descripton": "misspelt"}, True),
    ],
    ids=["cel function", "cel field", "unknown key"],
)
def test_one_crd_that_the_server_refuses_stops_the_whole_set(shop, bad, is_predicted):
    manifests = shop.crd(kind="Gadget"), shop.crd(obj(a=bad))

    plain = shop.crdsafe("diff", *manifests, expect=3 if is_predicted else 0)
    asked = shop.crdsafe("diff", *manifests, flags=["--dry-run=server"], expect=3)
    applied = shop.crdsafe("apply", *manifests, expect=3)

    assert (
        asked.findings()["server-refuses"]["crd"] == applied.findings()["server-refuses"]["crd"] == shop.name
    )
    assert ("server-refuses" in plain.findings()) == is_predicted
    assert asked.out.count('"server-refuses"') == applied.out.count('"server-refuses"') == 1
    assert asked.findings()["server-refuses"] != plain.findings().get("server-refuses")
    assert shop.sh.crd(f"gadgets.{shop.group}") is None


def test_a_name_conflict_blocks_although_a_dry_run_would_pass(shop):
    first, second = shop.crd(), shop.crd(kind="Gadget")
    for manifest in first, second:
        manifest["spec"]["names"]["shortNames"] = ["same"]
    shop.crdsafe("apply", first)

    assert list(shop.crdsafe("apply", second, expect=3).findings()) == ["name-conflict"]


def test_a_terminating_crd_blocks(shop):
    shop.sh.apply(shop.crd(metadata={"finalizers": ["example.com/hold"]}))
    shop.sh.plane.api("DELETE", f"{CRDS}/{shop.name}")

    assert list(shop.crdsafe("apply", shop.crd(WIDE), expect=3).findings("block")) == ["crd-terminating"]
    shop.sh.plane.api("PATCH", f"{CRDS}/{shop.name}", {"metadata": {"finalizers": None}}, MERGE)


def test_without_a_terminal_it_needs_yes(shop):
    source = shop.sh.write("crd.json", shop.crd())

    assert "Add --yes" in shop.sh.crdsafe("apply", "-f", source, expect=1).err
    shop.sh.crdsafe("apply", "-f", source, "--dry-run")

    assert shop.live is None


def on_terminal(shop, answer, before_answering=lambda: None, *, flags=(), **env):
    ours, theirs = pty.openpty()
    command = ["kubectl", "crdsafe", "apply", "-f", shop.sh.write("crd.json", shop.crd(WIDE)), *flags]
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=shop.sh.env | env)
    os.close(theirs)
    screen = b""
    with os.fdopen(ours, "r+b", buffering=0) as terminal:
        while b"[y/N]" not in screen:
            screen += terminal.read(4096)
        before_answering()
        terminal.write(answer)
        try:
            while chunk := terminal.read(4096):
                screen += chunk
                if screen.endswith(b"[y/N]: ") and screen.count(b"[y/N]") > 1:
                    terminal.write(b"n\n")
        except OSError:
            pass
    return process.wait(), screen.decode()


def test_on_a_terminal_it_asks_and_draws_in_colour(shop):
    code, screen = on_terminal(shop, b"\n", NO_COLOR="1")
    assert (code, shop.live) == (1, None)
    assert "\x1b[32m" not in screen

    code, screen = on_terminal(shop, b"y\n")
    assert (code, shop.fields) == (0, {"size", "colour"})
    assert f"\x1b[32m+ {shop.name}" in screen


def test_progress_counts_one_object_in_the_singular(shop):
    shop.sh.apply(shop.crd(WIDER))
    shop.create(spec={"weight": 3})
    rewrite = "--rewrite", f"{shop.name}=.spec = {{size: .spec.weight}}"

    code, screen = on_terminal(shop, b"y\n", flags=rewrite, TERM="xterm", COLUMNS="200")

    assert code == 0
    assert f"Rewriting {shop.name}: 1 object" in screen
    assert "1 objects" not in screen


@pytest.mark.parametrize("existed", [True, False])
def test_a_plan_that_went_stale_at_the_prompt_is_made_anew_and_asked_again(shop, existed):
    if existed:
        shop.sh.apply(shop.crd())

    code, screen = on_terminal(shop, b"y\n", lambda: shop.sh.apply(shop.crd(obj(theirs=STRING))))

    assert (code, shop.fields) == (1, {"theirs"})
    assert "changed while the question was open" in screen
    assert screen.count("[y/N]") == 2


def test_an_object_written_while_the_prompt_is_open_is_checked(shop):
    shop.sh.apply(shop.crd(WIDER))

    code, screen = on_terminal(shop, b"y\n", lambda: shop.create(spec={"weight": 3}))

    assert (code, shop.get()["spec"]) == (3, {"weight": 3})
    assert "while the question was open" in screen
    assert f"{shop.namespace}/cart" in screen
