"""Each block that ends with a command, and that command pasted into a shell."""

import re
import shlex
from collections.abc import Generator

import pytest

from tests.support.builders import INTEGER, STRING, crd, obj, version
from tests.support.charts import own, write_chart
from tests.support.conversion import ConversionWebhook, renaming
from tests.support.releases import serving, wait_unserved
from tests.support.rewrite_cases import PORT
from tests.support.shop import SMALL, WIDE


def renamed_field(shop):
    shop.helm("install", shop.chart(crds=[shop.crd(obj(old=PORT))]))
    shop.create(spec={"old": 1})
    return "upgrade", shop.chart(crds=[shop.crd(obj(new=PORT))])


def narrowed_bound(shop):
    shop.helm("install", shop.chart(crds=[shop.crd()]))
    shop.create()
    return "upgrade", shop.chart(crds=[shop.crd(obj(size=INTEGER | {"minimum": 5}))])


def dropped_version(shop):
    shop.helm("install", shop.chart(crds=[shop.crd(versions=[version("v1beta1"), version(storage=False)])]))
    shop.create()
    return "upgrade", shop.chart(crds=[shop.crd()])


def version_gap(shop):
    shop.helm("install", shop.chart(crds=[shop.crd(versions=[version("v1beta1")])]))
    shop.create(version="v1beta1")
    return "upgrade", shop.chart(crds=[shop.crd()])


def hidden_values(shop):
    shop.helm("install", shop.chart(crds=[shop.crd(versions=[version("v1beta1", WIDE)])]))
    shop.create(version="v1beta1")
    shop.sh.apply(
        shop.crd(versions=[version("v1beta1", WIDE, served=False, storage=False), version(spec=SMALL)])
    )
    return "upgrade", shop.chart(crds=[shop.crd()]), "--migrate"


def other_release(shop, **widget):
    chart = write_chart(shop.sh.home / "app", name="app", templates=[own(shop.widget(**widget))])
    shop.sh.wait_established(shop.name)
    shop.sh.helm("install", "app", chart, "-n", shop.namespace)


def version_in_use(shop):
    shop.helm("install", shop.chart(crds=[serving(shop, v1beta1=True)]))
    other_release(shop, version="v1beta1")
    return "upgrade", shop.chart(crds=[serving(shop, v1beta1=False)])


def others_objects(shop):
    shop.helm("install", shop.chart(templates=[shop.crd()]))
    shop.create()
    return ("uninstall",)


def wedged(shop):
    shop.sh.apply(serving(shop, v1beta1=True))
    shop.create()
    shop.helm("install", shop.chart(templates=[own(shop.widget("ours", version="v1beta1"))]))
    shop.sh.apply(serving(shop, v1beta1=False))
    wait_unserved(shop, "v1beta1")
    return ("uninstall",)


def foreign_crd(shop):
    labels = {"kustomize.toolkit.fluxcd.io/name": "crds", "kustomize.toolkit.fluxcd.io/namespace": "flux"}
    shop.sh.apply(shop.crd(metadata={"labels": labels}))
    shop.create()
    return "install", shop.chart(templates=[shop.crd(obj(size=INTEGER, note=STRING))])


def converter_goes(shop):
    with ConversionWebhook(renaming({"v1beta1": "old", "v1": "size"})) as webhook:
        old, new = version("v1beta1", obj(old=INTEGER)), version(storage=False)
        shop.helm("install", shop.chart(crds=[shop.crd(versions=[old, new], conversion=webhook.conversion)]))
        shop.create(spec={"old": 1}, version="v1beta1")
        moved = [old | {"storage": False}, version()]
        shop.guarded("upgrade", shop.chart(crds=[shop.crd(versions=moved, conversion=webhook.conversion)]))
        yield "upgrade", shop.chart(crds=[shop.crd()])


def moved_group(shop):
    shop.helm("install", shop.chart(crds=[shop.crd()]))
    shop.create()
    return "upgrade", shop.chart(crds=[crd(f"new.{shop.group}")])


def unserved_storage(shop):
    shop.helm("install", shop.chart(crds=[shop.crd(versions=[version(spec=WIDE)])]))
    shop.create()
    hidden = [version(spec=WIDE, served=False), version("v2", storage=False)]
    shop.sh.apply(shop.crd(versions=hidden))
    wait_unserved(shop, "v1")
    served = [version(spec=WIDE), version("v2", obj(size=INTEGER | {"minimum": 0}), storage=False)]
    return "upgrade", shop.chart(crds=[shop.crd(versions=served)])


def rollback_drops_version(shop):
    shop.helm("install", shop.chart(templates=[shop.crd()]))
    shop.create()
    shop.guarded(
        "upgrade", shop.chart(templates=[shop.crd(versions=[version(storage=False), version("v2")])])
    )
    return "rollback", "1"


SCENES = {
    "conversion-disabled": converter_goes,
    "objects-stranded": moved_group,
    "objects-not-saved": unserved_storage,
    "stored-version-removed:rollback": rollback_drops_version,
    "field-removed": renamed_field,
    "bound-tightened": narrowed_bound,
    "stored-version-removed": dropped_version,
    "version-gap": version_gap,
    "migration-unchecked": hidden_values,
    "release-uses-version": version_in_use,
    "helm-deletes-crd": others_objects,
    "release-wedged": wedged,
    "foreign-owner": foreign_crd,
}


@pytest.mark.parametrize("rule", SCENES)
def test_the_last_line_of_a_blocked_report_gets_past_it(shop, rule):
    scene = SCENES[rule](shop)
    command, rule = next(scene) if isinstance(scene, Generator) else scene, rule.partition(":")[0]

    blocked = shop.guarded(*command, expect=3).err

    assert re.search(rf"BLOCK +{rule} ", blocked), blocked
    words = shlex.split(blocked.partition("\nError: plugin")[0].splitlines()[-1])
    if words[2] == command[0]:
        shop.sh.run(*words)
    else:
        shop.sh.run(*words, *(["--yes"] if words[1] == "crdsafe" else []))
        shop.guarded(*command)
    assert list(shop.get()["spec"].values()) == [1]


def closing(report):
    return report.partition("\nError: plugin")[0].partition("Nothing was changed.\n")[2].splitlines()


def test_a_block_that_shows_only_past_a_flag_is_named_and_its_waiver_printed(shop):
    shop.helm("install", shop.chart(crds=[shop.crd(versions=[version("v1beta1", WIDE)])]))
    shop.create(spec={"size": 1, "colour": "red"}, version="v1beta1")
    shop.sh.apply(shop.crd(versions=[version("v1beta1", WIDE, storage=False), version(spec=SMALL)]))

    lines = closing(shop.guarded("upgrade", shop.chart(crds=[shop.crd()]), expect=3).err)

    assert lines[0] == "With --migrate, it would also meet:"
    assert "BLOCK  field-removed" in lines[1]
    assert ".spec.colour" in lines[1]
    assert lines[-1].endswith(f"--migrate --allow field-removed:{shop.name}")
    shop.sh.run(*shlex.split(lines[-1]))


def test_no_command_is_printed_where_the_server_would_refuse_it(shop):
    shop.helm("install", shop.chart(crds=[shop.crd(WIDE)]))
    shop.create(spec={"colour": "red"})
    broken = SMALL | {"properties": {"size": INTEGER | {"default": "large"}}}

    lines = closing(shop.guarded("upgrade", shop.chart(crds=[shop.crd(broken)]), expect=3).err)

    assert "BLOCK  server-refuses" in lines[1]
    assert not any("crdsafe upgrade" in line for line in lines)


def test_a_rewrite_that_would_fail_is_not_offered(shop):
    shop.helm("install", shop.chart(crds=[shop.crd(obj(old=PORT))]))
    shop.create(spec={"old": 1})

    report = shop.guarded(
        "upgrade", shop.chart(crds=[shop.crd(obj(new=PORT | {"minimum": 5}))]), expect=3
    ).err

    assert "--rewrite '" not in report
    assert "--rewrite would not get past it: for 1 object, the program makes .spec.new fail" in report
    shop.sh.run(*shlex.split(closing(report)[-1]))


def test_a_command_to_run_first_and_the_flags_after_it_go_through_in_turn(shop):
    shop.helm("install", shop.chart(crds=[shop.crd(versions=[version("v1beta1"), version(storage=False)])]))
    other_release(shop, version="v1beta1")

    _, repair, then, upgrade = closing(shop.guarded("upgrade", shop.chart(crds=[shop.crd()]), expect=3).err)

    assert then == "Then, to go on with no loss, run:"
    shop.sh.run(*shlex.split(repair), "--yes")
    shop.sh.run(*shlex.split(upgrade))
    assert shop.live["status"]["storedVersions"] == ["v1"]
