"""Like risks share an entry and a command, so that no rule is pushed out of the report."""

import re

from tests.support.builders import crd
from tests.support.charts import write_chart
from tests.support.comments import Comment
from tests.support.conversion import ConversionWebhook
from tests.support.releases import follow
from tests.support.shop import SMALL, WIDE
from tests.support.stored import two_versions


def commands(report):
    return re.findall(r"^    \$ kubectl crdsafe (.*)", report, re.MULTILINE)


def test_many_old_stored_versions_do_not_bury_a_stale_crd(own_sh):
    sh, groups = own_sh, [f"shelf{number:02}.io" for number in range(21)]
    names = [f"widgets.{group}" for group in groups]
    for storage in "v1", "v2":
        sh.apply(*(two_versions(group, storage) for group in groups))
    with ConversionWebhook() as webhook:
        sh.apply(two_versions("cellar.io", "v1", conversion=webhook.conversion))

    def outdate(release):
        for verb, spec in ("install", SMALL), ("upgrade", WIDE):
            sh.helm(verb, release, write_chart(sh.home / release / verb, crds=[crd(f"{release}.io", spec)]))

    outdate("tins")
    text = sh.crdsafe("status").out
    assert re.findall(r"^([a-z-]+)  ", text, re.MULTILINE) == [
        "dead-webhook",
        "stale-crd",
        "stale-stored-versions",
    ]
    assert commands(text) == ["apply --release tins -n default", "migrate --all"]
    assert re.search(r"^widgets.tins.io .* stale-crd$", text, re.MULTILINE)
    page = Comment(sh.crdsafe("status", "-o", "markdown").out)
    assert all(page.unfolded.count(command) == 1 for command in commands(text))
    findings = sh.crdsafe("status", "-o", "json").json()["findings"]
    assert [f["remedy"] for f in findings[2:]] == [f"kubectl crdsafe migrate {name}" for name in names]

    outdate("urns")
    singly = [f"apply --release {release} -n default" for release in ("tins", "urns")]
    but_first = " ".join(("migrate", *names[1:]))
    assert commands(sh.crdsafe("status", "--exclude", names[0]).out) == [*singly, but_first]
    waived = sh.crdsafe("status", f"--allow=stale-stored-versions:{names[0]}").out
    assert commands(waived) == ["apply --all-releases", but_first]
    assert commands(sh.crdsafe("status", *names[1:]).out) == [but_first]

    follow(sh, waived, "apply")
    follow(sh, text, "migrate")
    assert list(sh.crdsafe("status", "-o", "json").findings()) == ["dead-webhook"]


def test_a_crd_that_cannot_be_migrated_stays_out_of_the_shared_command(sh, group):
    with ConversionWebhook() as webhook:
        for storage in "v1", "v2":
            converted = two_versions(group, storage, kind="Dead", conversion=webhook.conversion)
            sh.apply(converted, two_versions(group, storage), two_versions(group, storage, kind="Tool"))
    dead, *sound = (f"{plural}.{group}" for plural in ("deads", "tools", "widgets"))

    assert commands(sh.crdsafe("status", dead, *sound).out) == [
        f"migrate {dead}",
        " ".join(("migrate", *sound)),
    ]
