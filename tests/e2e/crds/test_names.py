"""What the naming controller would refuse, which no dry run shows."""

import shlex

from tests.support.plane import wait_for
from tests.support.shop import WIDE


def called(manifest, **names):
    manifest["spec"]["names"] |= names
    return manifest


def is_refused(live):
    conditions = live["status"]["conditions"] or []
    return any((c["type"], c["status"]) == ("NamesAccepted", "False") for c in conditions)


def test_a_short_name_that_repeats_the_crds_own_blocks_and_a_stale_refusal_does_not(shop):
    shop.helm("install", shop.chart(templates=[shop.crd()]))
    shop.sh.wait_established(shop.name)
    repeating = shop.chart(templates=[called(shop.crd(), shortNames=["widget", "widgets"])])

    assert "name-conflict" in shop.guarded("upgrade", repeating, expect=3).err
    assert "shortNames" not in shop.live["spec"]["names"]
    shop.guarded("upgrade", repeating, "--allow", "name-conflict")
    wait_for(lambda: is_refused(shop.live), "the server to refuse the names")
    shop.guarded("upgrade", shop.chart(templates=[shop.crd(WIDE)]))

    assert is_refused(shop.live)
    assert "colour" in shop.fields


def test_a_new_crd_may_repeat_its_own_name_but_not_take_anothers_list_kind(shop):
    shop.crdsafe("apply", called(shop.crd(), shortNames=["widget"], listKind="Things"))
    assert not is_refused(shop.live)

    taking = called(shop.crd(kind="Gadget"), listKind="Things")
    report = shop.crdsafe("apply", taking, flags=["--allow", "name-conflict"], expect=3)
    assert "Things" in report.findings("block")["name-conflict"]["message"]


def test_a_crd_that_a_past_conflict_leaves_unserved_gets_a_command_that_serves_it(shop):
    shop.sh.apply(called(shop.crd(kind="Gadget"), shortNames=["same"]))
    shop.sh.kubectl("apply", "-f", shop.sh.write("late.json", called(shop.crd(), shortNames=["same"])))
    wait_for(lambda: is_refused(shop.live), "the server to refuse the names")

    said = shop.sh.crdsafe("apply", "-f", shop.sh.write("fixed.json", shop.crd()), "--yes", expect=1).err

    shop.sh.run(*shlex.split(said[said.index("kubectl patch") :].splitlines()[0]))
    shop.sh.wait_established(shop.name)
