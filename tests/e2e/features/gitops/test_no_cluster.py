"""With `--from`, the checkout's objects and `--objects` are all the evidence."""

from tests.support.builders import INTEGER, STRING, crd, obj, widget
from tests.support.gitops import NARROWER, SCHEMAS, blocks, crd_for, flux_kustomization, plans

STRICTER = obj(size=INTEGER | {"maximum": 9}, legacy=STRING)


def test_a_stricter_check_blocks_only_with_an_object_and_erasing_also_with_none(sh, repo):
    cases = {
        "Bare": (STRICTER, None),
        "Fitting": (STRICTER, {"size": 2}),
        "Failing": (STRICTER, {"size": 10}),
        "Erased": (SCHEMAS[NARROWER], None),
        "Unused": (SCHEMAS[NARROWER], {"size": 2}),
        "Used": (SCHEMAS[NARROWER], {"legacy": "x"}),
    }
    repo.write("cluster/all.yaml", *(flux_kustomization(n, n) for n in (*map(str.lower, cases), "objects")))
    repo.write("objects/all.yaml", *(widget(kind=k, spec=spec) for k, (_, spec) in cases.items() if spec))
    for kind in cases:
        repo.write(f"{kind.lower()}/crd.yaml", crd_for(kind))
    repo.commit()
    for kind, (schema, _) in cases.items():
        repo.write(f"{kind.lower()}/crd.yaml", crd(spec=schema, kind=kind))

    plan = repo.judge_offline()

    assert blocks(plan).keys() == {"failing", "erased", "used"}
    for name in "bare", "fitting":
        assert [finding.severity for finding in plans(plan)[name].findings] == ["warn"], name
    assert plan.evidence == "checkout"

    given = repo.judge_offline(objects=sh.write("given.json", widget(kind="Bare", spec={"size": 10})))
    assert "bare" in blocks(given)
    assert given.evidence == "checkout and --objects"


def test_the_verdict_says_what_the_evidence_was(repo, group):
    repo.write("cluster/crd.yaml", crd_for("widget", group=group))
    repo.commit()
    repo.write("cluster/crd.yaml", crd(group, STRICTER))

    verdict = repo.gate("--from", "main", output="text").out.splitlines()[-1]

    assert verdict == "Nothing blocks. Of 1 release: 1 safe. Only the objects in the checkout were checked."
    assert repo.judge().evidence == "cluster"
