"""`--policy` and `--expect-plan`."""

import re

import kubectl_crdsafe
from tests.support.builders import INTEGER, obj
from tests.support.comments import Comment
from tests.support.shop import SMALL, WIDE, WIDER

MERGE = "application/merge-patch+json"


def test_a_waiver_covers_one_path_until_it_expires_in_both_plugins_and_in_python(shop, monkeypatch):
    sh = shop.sh
    shop.helm("install", shop.chart(crds=[shop.crd(WIDER)]))
    shop.create(spec={"colour": "red", "weight": 2})
    colour = {"rule": "field-removed", "crd": shop.name, "path": ".spec.colour", "reason": "Unread since 1.9"}
    weight = {**colour, "path": ".spec.weight", "expires": "2020-01-31"}
    policy = sh.write("policy.yaml", {"allow": [colour, weight, {"rule": "downgrade", "reason": "Once"}]})
    chart = shop.chart(crds=[shop.crd(SMALL)])

    report = sh.crdsafe("diff", chart, "--policy", policy, "-o", "json", expect=3).json()
    assert {f["path"]: f["waived"] for f in report["findings"]} == {
        ".spec.colour": True,
        ".spec.weight": False,
    }
    assert [waiver["state"] for waiver in report["waivers"]] == ["used", "expired", "unused"]
    comment = Comment(sh.crdsafe("diff", chart, "--policy", policy, "-o", "markdown", expect=3).out)
    assert "Unread since 1.9" in comment.text
    assert report["digest"] in comment.unfolded
    monkeypatch.setenv("CRDSAFE_POLICY", str(policy))
    plan = kubectl_crdsafe.diff(files=chart / "crds", kubeconfig=sh.plane.kubeconfig)
    assert [finding.path for finding in plan.blockers] == [".spec.weight"]

    said = shop.guarded("upgrade", chart, env={"CRDSAFE_POLICY": str(policy)}, expect=3).err
    assert ".spec.weight expired after 2020-01-31" in said
    assert "Unused: downgrade" in said
    shop.guarded("upgrade", chart, "--policy", policy, f"--allow=field-removed:{shop.name}:.spec.weight")
    assert shop.fields == {"size"}


def test_an_approval_covers_just_what_was_shown(shop):
    sh, waiver = shop.sh, ["--allow", "field-removed"]
    sh.apply(shop.crd(WIDE))
    shop.create(spec={"colour": "red"})
    approved = shop.crdsafe("diff", shop.crd(SMALL), flags=waiver).json()["digest"]
    held = [*waiver, "--expect-plan", approved]

    def refused(crd, flags=held):
        return shop.crdsafe("apply", crd, flags=flags, expect=3).findings()["plan-differs"]

    refused(shop.crd(obj(size=INTEGER, weight=INTEGER)))
    assert shop.crdsafe("diff", shop.crd(SMALL), expect=3).json()["digest"] != approved
    shop.create("search", spec={"colour": "blue"})
    assert re.search("--expect-plan [0-9a-f]{16}$", refused(shop.crd(SMALL))["remedy"])
    assert shop.get("search")["spec"] == {"colour": "blue"}

    sh.plane.api("PATCH", shop.path("search"), {"spec": {"colour": None}}, MERGE)
    sh.plane.api("PATCH", shop.path("cart"), {"spec": {"size": 7}}, MERGE)
    sh.kubectl("annotate", "crd", shop.name, "note=harmless")
    assert shop.crdsafe("apply", shop.crd(SMALL), flags=held).json()["digest"] == approved
    assert shop.fields == {"size"}


def test_the_helm_commands_hold_to_the_digest_that_was_shown(shop):
    def digest(text):
        return "--expect-plan=" + re.search(r"\bplan ([0-9a-f]{16})\n", text)[1]

    other = "--expect-plan=" + "0" * 16
    shop.guarded("install", shop.chart(), other, expect=3)
    shop.helm("install", shop.chart(templates=[shop.crd(SMALL)]))
    chart = shop.chart(templates=[shop.crd(WIDE)])
    approved = digest(shop.guarded("diff", chart).out)
    shop.guarded("upgrade", shop.chart(templates=[shop.crd(WIDER)]), approved, expect=3)
    assert (shop.revision(), shop.fields) == (1, {"size"})
    shop.guarded("upgrade", chart, approved)
    assert shop.fields == {"size", "colour"}

    for verb in "rollback", "uninstall":
        shop.guarded(verb, digest(shop.guarded(verb, "--dry-run").err))
    shop.wait_deleted()
