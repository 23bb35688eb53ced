"""Every command that takes -o, run for real in each format."""

import pytest

from helm_plugin.main import commands as helm_commands
from kubectl_crdsafe.cli.main import commands
from tests.support.builders import INTEGER, STRING, obj
from tests.support.comments import Comment
from tests.support.reports import check_json
from tests.support.shop import SMALL, WIDE
from tests.support.stored import Objects
from tests.support.stuck import NOW, stick

HOSTILE = "<img src=x> @octocat #1 `a` | https://example.com \x1b[2J"


def with_output(group):
    return {name for name, command in group.commands.items() if any("-o" in p.opts for p in command.params)}


@pytest.mark.parametrize("output", ["json", "markdown"])
def test_every_command_prints_one_valid_document(shop, output):
    sh = shop.sh
    sh.apply(shop.crd(obj(size=INTEGER, **{HOSTILE: STRING})))
    shop.create(spec={HOSTILE: "set"})
    stick(Objects(sh.plane, shop.group, shop.namespace), "held")
    narrow, chart = sh.write("narrow.yaml", shop.crd(SMALL)), shop.chart(crds=[shop.crd(WIDE)])
    sh.apply(shop.crd(WIDE, kind="Twin"))
    sh.helm("install", "plain", shop.chart(), "-n", shop.namespace)
    runs = [
        (3, "Blocked by 1 finding", "diff", "-f", narrow),
        (0, "1 cluster: 1 at-risk", "status", shop.name, "--all-contexts"),
        (0, "1 CRD, 1 at risk", "status", shop.name),
        (0, "0 releases with CRDs", "outdated", "--release", f"{shop.namespace}/plain"),
        (0, "Gone: widget", "unstick", "-n", shop.namespace, *NOW),
        (0, "Done: 1 CRD updated", "apply", "-f", narrow, "--allow", "field-removed", "--yes"),
        (0, "Safe", "restore", "latest", "--dry-run"),
        (0, "Done: 1 CRD protected.", "protect", shop.name, "--yes"),
        (0, "", "migrate", shop.name, "--dry-run"),
        (0, "Done: 1 object copied.", "move", shop.name, f"twins.{shop.group}", "--yes"),
        (0, "Nothing to change", "repair", "plain", "-n", shop.namespace, "--yes"),
        (0, "Done: 1 CRD backed up.", "backup", shop.name),
        (0, "backups", "backup", "--list"),
        (0, "rules", "explain", "-v"),
    ]
    assert {run[2] for run in runs} == with_output(commands) >= with_output(helm_commands)
    results = [(title, sh.crdsafe(*words, "-o", output, expect=code)) for code, title, *words in runs]
    results.append(("Safe: 1 CRD to update", shop.guarded("diff", chart, "-o", output)))
    for title, result in results:
        if output == "json":
            check_json(result.json(), closed=True)
        else:
            assert title in Comment(result.out).title
    assert "@octocat" in results[0][1].out


@pytest.mark.parametrize(
    "damage",
    [
        lambda report: report.pop("verdict"),
        lambda report: report["crds"][0].update(action="replace"),
        lambda report: report["findings"][0].update(objectCount="1"),
    ],
)
def test_the_schema_refuses_a_damaged_report(damage):
    finding = dict.fromkeys(("rule", "crd", "version", "path", "message", "remedy"), "")
    report = dict.fromkeys(("context", "kubernetes", "release", "error")) | {
        "apiVersion": "crdsafe/v1",
        "verdict": "safe",
        "crds": [{"name": "", "action": "update", "objectsChecked": 0, "descriptionsChanged": 0, "note": ""}],
        "findings": [finding | {"severity": "warn", "waived": False, "objectCount": 0, "objects": []}],
        "unchecked": [],
        "steps": [],
        "backups": [],
    }
    check_json(report)
    damage(report)
    with pytest.raises(AssertionError):
        check_json(report)
