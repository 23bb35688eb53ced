"""Text from a manifest, a chart, a file's name or a cluster is no command to a CI runner."""

import json

import pytest

from tests.support.builders import INTEGER, STRING, obj
from tests.support.job_log import COMMANDS, obeyed
from tests.support.shop import SMALL, WIDE

NOTES = "\n".join(COMMANDS)


def test_no_format_passes_on_a_command(shop):
    sh, pattern = shop.sh, "##[warning]made-up"
    sh.apply(shop.crd(obj(size=INTEGER, colour=STRING, **dict.fromkeys(COMMANDS, STRING))))
    shop.create(spec={"colour": "red", **dict.fromkeys(COMMANDS, "set")})
    new = sh.write("##[error]new.yaml", shop.crd(obj(size=INTEGER, colour={**STRING, "pattern": pattern})))

    for output in "text", "markdown", "json", "github":
        report = sh.crdsafe("diff", "-f", new, "-o", output, "-v", "--debug", expect=3)
        assert "made-up" in report.out
        assert obeyed(report.err) == []
        if output == "github":
            own = obeyed(report.out)
            assert len(own) == len(COMMANDS) + 1
            assert all(line.startswith("::error title=") for line in own)
            assert obeyed("".join(line[1:] + "\n" for line in own).replace("%0A", "\n")) == []
        else:
            assert obeyed(report.out) == []
        if output == "json":
            assert any(pattern in finding["message"] for finding in report.json()["findings"])


def test_a_charts_refusal_is_no_command(shop):
    chart = shop.chart(templates=[f"{{{{ fail {json.dumps(NOTES)} }}}}"])
    for refused in (
        shop.sh.crdsafe("diff", chart, "--debug", expect=1),
        shop.guarded("install", chart, expect=1),
    ):
        assert "made-up" in refused.err
        assert obeyed(refused.out) == obeyed(refused.err) == []


@pytest.mark.parametrize("runner", ["GITHUB_ACTIONS", "TF_BUILD"])
def test_helms_own_output_is_defused_under_a_runner_and_exact_elsewhere(shop, runner):
    first, second = shop.chart(crds=[shop.crd(SMALL)]), shop.chart(crds=[shop.crd(WIDE)])
    for chart in first, second:
        (chart / "templates" / "NOTES.txt").write_text(NOTES)

    installed = shop.guarded("install", first, env={runner: "true"})
    assert installed.out.count("made-up") == len(COMMANDS)
    assert obeyed(installed.out) == obeyed(installed.err) == []
    upgraded = shop.guarded("upgrade", second, "-o", "json", env={runner: "true"})
    assert (obeyed(upgraded.out), upgraded.json()["info"]["notes"]) == ([], NOTES)
    assert "a ##[warning]made-up" in shop.guarded("upgrade", second).out
