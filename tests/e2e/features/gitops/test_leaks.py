"""What a change's files read from the cluster reaches no report, and a manifest gives the log no command."""

import base64

from tests.support.builders import INTEGER, STRING, crd, obj, widget
from tests.support.charts import config_map, when, write_chart
from tests.support.gitops import (
    blocks,
    crd_for,
    flux_kustomization,
    local_release,
    manifest,
    plans,
    with_metadata,
)
from tests.support.job_log import obeyed

WORDS = {way: f"{way}canary" for way in ("lookup", "values", "variable", "stored")}
LOOKUP = 'dig "data" "lookup" "bm9uZQ==" (lookup "v1" "Secret" .Release.Namespace "words") | b64dec'


def create_secret(sh, namespace, **data):
    secret = manifest("v1", "Secret", "words", namespace, stringData=data)
    sh.plane.api("POST", f"/api/v1/namespaces/{namespace}/secrets", secret)


def write_telling_releases(sh, repo, group, namespace):
    """For each way to a word, one release names CRDs after it, both ways round, and one fails with it."""
    create_secret(sh, namespace, **WORDS)
    uses = {
        "name": [crd(f"{{{{ {word} }}}}.{group}") for word in ("$word", "$reversed")],
        "fail": ["{{ fail (print $word $reversed (b64enc $word)) }}\nkind: CustomResourceDefinition"],
    }
    quiet = write_chart(sh.home / "quiet")
    from_secret = {"kind": "Secret", "name": "words"}
    specs = {
        "lookup": {},
        "values": {"valuesFrom": [from_secret | {"valuesKey": "values", "targetPath": "word"}]},
        "variable": {"values": {"word": "${variable}"}},
        "stored": {"upgrade": {"preserveValues": True}},
    }
    for use, templates in uses.items():
        sh.helm("install", f"stored-{use}", quiet, "-n", namespace, f"--set=word={WORDS['stored']}")
        for way, spec in specs.items():
            word = LOOKUP if way == "lookup" else ".Values.word"
            start = f'{{{{ $word := {word} }}}}{{{{ $reversed := splitList "" $word | reverse | join "" }}}}'
            body = repo.write(f"charts/{way}-{use}/templates/0.yaml", *templates).read_text()
            write_chart(repo.folder / f"charts/{way}-{use}", templates=[f"{start}\n{body}"])
            release = local_release(f"{way}-{use}", namespace=namespace, **spec)
            repo.write(f"{'apps' if way == 'variable' else 'cluster'}/{way}-{use}.yaml", release)
    repo.write("apps/crd.yaml", crd(f"${{variable}}.{group}", kind="Gadget"))
    parent = flux_kustomization("apps", "apps", postBuild={"substituteFrom": [from_secret]})
    repo.write("cluster/apps.yaml", with_metadata(parent, namespace=namespace))


def told(text):
    spellings = {
        way: (word, word[::-1], base64.b64encode(word.encode()).decode()) for way, word in WORDS.items()
    }
    return {way for way, forms in spellings.items() if any(form in text for form in forms)}


def test_nothing_from_the_cluster_is_reported_without_allow_lookup(sh, repo, group, namespace):
    write_telling_releases(sh, repo, group, namespace)

    data, page = (
        repo.gate("-v", "--debug", start="cluster", output=output, expect=3)
        for output in ("json", "markdown")
    )

    assert told(data.out + data.err + page.out + page.err) == set()
    blocked = {r["name"].partition("/")[2] for r in data.json()["releases"] if r["verdict"] == "blocked"}
    assert blocked == {"apps", *(f"{way}-{use}" for way in WORDS for use in ("name", "fail"))}


def test_allow_lookup_gives_the_real_values_and_withholds_helms_words_on_a_secret(sh, repo, group, namespace):
    write_telling_releases(sh, repo, group, namespace)

    releases = repo.gate("--allow-lookup", start="cluster", expect=3).json()["releases"]

    reports = {release["name"].partition("/")[2]: release["report"] for release in releases}
    for way, word in WORDS.items():
        names = {entry["name"] for entry in reports[f"{way}-name"]["crds"]}
        assert names == {f"widgets.{word}.{group}", f"widgets.{word[::-1]}.{group}"}
    for way in "values", "variable":
        assert told(str(reports[f"{way}-fail"])) == set()
        assert "withheld" in str(reports[f"{way}-fail"])


def test_a_lookup_or_a_value_from_the_cluster_blocks_only_if_a_crd_depends_on_it(sh, repo, group, namespace):
    create_secret(sh, namespace, lookup="anything", password="long enough")
    login = config_map("login") | {"data": {"text": "{{ .Values.password }}"}}
    definition = {name: crd_for(name, group=group) for name in ("looking", "beside", "reading", "apart")}
    templates = {
        "looking": [when(LOOKUP, definition["looking"])],
        "beside": [definition["beside"], when(LOOKUP, config_map("found"))],
        "reading": [when(".Values.password", definition["reading"])],
        "apart": [definition["apart"], login],
    }
    values = [{"kind": "Secret", "name": "words", "valuesKey": "password", "targetPath": "password"}]
    for name, own in templates.items():
        write_chart(repo.folder / "charts" / name, templates=own)
        repo.write(f"cluster/{name}.yaml", local_release(name, namespace=namespace, valuesFrom=values))

    plan = repo.judge(base=None)

    assert blocks(plan) == dict.fromkeys(("looking", "reading"), "release-unreadable")
    assert [plans(plan)[name].blockers[0].path for name in ("looking", "reading")] == [".lookup", ".values"]
    assert all("--allow-lookup" in finding.remedy for finding in plan.blockers)
    assert blocks(repo.judge(base=None, allow_lookup=True)) == {}


def test_text_from_a_manifest_is_no_command_in_the_jobs_log(repo):
    repo.write("cluster/crd.yaml", crd_for("widget"))
    repo.write("cluster/cart.yaml", widget(spec={"legacy": "x"}))
    repo.commit()
    strict = STRING | {"pattern": "##[warning]made-up\n::error::made-up"}
    repo.write("cluster/crd.yaml", crd(spec=obj(size=INTEGER, legacy=strict)))

    for output in "markdown", "text":
        report = repo.gate("--from", "main", output=output, expect=3)
        assert "made-up" in report.out
        assert obeyed(report.out + report.err) == []
