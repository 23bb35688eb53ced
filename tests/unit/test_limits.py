"""Input past a limit is refused by name, in a process that may not grow past 1.5 GB."""

import gzip
import io
import json
import resource
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.releases.chart import chart_version, has_subchart_crds
from tests.support.builders import STRING, crd, obj, widget
from tests.support.charts import write_chart

CAP = 1500 * 2**20


def diff(tmp_path, new):
    files = {"old": json.dumps(crd(spec=obj(note=STRING))), "new": new}
    files["objects"] = json.dumps(widget(spec={"note": "precious"}))
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    done = subprocess.run(
        [
            Path(sys.executable).with_name("kubectl-crdsafe"),
            "diff",
            "--filename=new",
            "--from=old",
            "--objects=objects",
        ],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP)),
    )
    return done.returncode, done.stdout + done.stderr


RULES = {
    "brackets": ("(" * 5000 + "true" + ")" * 5000, "limit of 100 levels"),
    "replace": ("self" + ".replace('', '0123456789')" * 9 + ".size() > 0", "limit of 16 MiB"),
    "strings": (
        "[self]" + ".map(s, s + s + s + s + s + s + s + s)" * 10 + "[0].size() > 0",
        "limit of 16 MiB",
    ),
    "lists": (
        "[[self]]" + ".map(l, l + l + l + l + l + l + l + l)" * 10 + "[0].size() > 0",
        "limit of 16 MiB",
    ),
    "join": (
        "[self]" + ".map(s, lists.range(99).map(i, '').join(s))" * 5 + "[0].size() > 0",
        "limit of 16 MiB",
    ),
    "range": ("lists.range(2000000000).size() > 0", "limit of 16 MiB"),
}


@pytest.mark.parametrize("case", RULES)
def test_a_rule_past_a_limit_is_not_taken_to_hold(tmp_path, case):
    rule, limit = RULES[case]
    new = crd(spec=obj(note={**STRING, "x-kubernetes-validations": [{"rule": rule}]}))
    code, said = diff(tmp_path, json.dumps(new))
    assert (code, "check-unevaluated" in said, limit in said) == (3, True, True), said[-600:]


@pytest.mark.parametrize(
    ("head", "repeated", "tail", "limit"),
    [
        ("", "---\n", "", "limit of 100,000 documents"),
        ("a: [", "[],", "]", "limit of 5,000,000 keys"),
        ('{"a": [', "[],", "[]]}", "limit of 5,000,000 keys"),
    ],
)
def test_a_file_of_very_many_small_things_is_refused(tmp_path, head, repeated, tail, limit):
    code, said = diff(tmp_path, head + repeated * 10_000_000 + tail)
    assert (code, limit in said) == (1, True), said[-600:]


def archive(**files):
    with tarfile.open(fileobj=(tar := io.BytesIO()), mode="w") as writing:
        for name, data in files.items():
            member = tarfile.TarInfo(f"x/{name}")
            member.size = len(data)
            writing.addfile(member, io.BytesIO(data))
    return gzip.compress(tar.getvalue(), 1)


def test_the_archives_of_a_chart_share_one_limit(tmp_path):
    large, chart = archive(unread=bytes(70 * 2**20)), write_chart(tmp_path / "shop")
    (chart / "charts").mkdir()
    (chart / "charts" / "_old.tgz").write_bytes(large)
    assert not has_subchart_crds(chart)
    (chart / "charts" / "nesting.tgz").write_bytes(archive(**{"charts/inner.tgz": large}))
    with pytest.raises(
        InputError, match=r"nesting/charts/inner\.tgz, it unpacks to more than the limit of 128 MiB"
    ):
        has_subchart_crds(chart)
    (tmp_path / "shop.tgz").write_bytes(large * 2)
    with pytest.raises(InputError, match="limit of 128 MiB"):
        chart_version(tmp_path / "shop.tgz")
