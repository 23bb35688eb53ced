"""Each changed file is judged, blocks by itself, or passes. What the change does not touch is left alone."""

from tests.support.builders import widget
from tests.support.charts import when, write_chart
from tests.support.gitops import (
    NARROWER,
    OLD,
    WIDER,
    blocks,
    crd_for,
    flux_kustomization,
    helm_release,
    helm_repository,
    local_application,
    local_release,
    manifest,
    not_checked,
    note,
    plans,
)

UNACCOUNTED = "change-unaccounted"


def test_releases_that_cannot_be_read_are_not_mentioned_until_they_are_touched(repo, charts):
    artifact = {"kind": "OCIRepository", "name": "artifact"}
    address = {"url": charts.url.replace("http:", "oci:"), "ref": {"tag": "1.0.0"}}
    everywhere = {"generators": [{"clusters": {}}], "template": local_application("shop")}
    repo.write("shop/note.yaml", note())
    repo.write(
        "cluster/all.yaml",
        local_application("plugin", {"path": "shop", "plugin": {"name": "stencil"}}),
        flux_kustomization("artifact", "./", sourceRef=artifact),
        manifest("source.toolkit.fluxcd.io/v1", "OCIRepository", "artifact", "flux-system", spec=address),
        manifest("argoproj.io/v1alpha1", "ApplicationSet", "everywhere", "argocd", spec=everywhere),
        helm_repository(charts.url, "default"),
        helm_release("default", "9.9.9", name="missing"),
    )
    repo.commit()
    repo.write("README.md", "A typo is fixed.")
    repo.write("scripts/build.sh", "make\n")

    report = repo.gate("--base", "main", start="cluster", output="text").out

    assert report.splitlines()[-2:] == [
        "Of 2 changed files, 2 made no difference to any release.",
        "Nothing blocks. No release changes.",
    ]
    assert [name for name in ("plugin", "artifact", "everywhere", "missing") if name in report] == []
    assert charts.requests == []
    unreadable = dict.fromkeys(("plugin", "artifact", "everywhere", "missing"), "release-unreadable")
    assert blocks(repo.judge(base=None)) == unreadable


def test_helmfiles_and_values_that_no_release_names_block(repo):
    def helmfile(version, comment=""):
        return f"{comment}releases:\n- {{name: shop, chart: local/shop, version: {version}}}\n"

    write_chart(repo.folder / "charts/shop")
    repo.write("cluster/shop.yaml", local_release("shop"))
    named = {"path": "charts/shop", "helm": {"valueFiles": ["/values/named.yaml"]}}
    repo.write("cluster/named.yaml", local_application("named", named))
    for name in "bumped/helmfile.yaml", "commented/helmfile.yaml", "removed/helmfile.yaml", "stack.yaml":
        repo.write(name, helmfile(OLD))
    for name in "values/named.yaml", "values/spare.yaml", "settings/linter.yaml":
        repo.write(name, {"crds": True})
    repo.commit()
    for name in "bumped/helmfile.yaml", "stack.yaml":
        repo.write(name, helmfile(NARROWER))
    repo.write("commented/helmfile.yaml", helmfile(OLD, "# The shop.\n"))
    repo.remove("removed/helmfile.yaml")
    for name in "values/named.yaml", "values/spare.yaml", "settings/linter.yaml":
        repo.write(name, {"crds": False})

    plan, stray = repo.judge_offline(), ("bumped/helmfile.yaml", "stack.yaml", "values/spare.yaml")

    assert blocks(plan) == dict.fromkeys(stray, UNACCOUNTED)
    assert plans(plan).keys() == {*stray, "named"}
    assert {finding.file for finding in plan.blockers} == set(stray)
    one_waived = repo.judge_offline(allow=[f"{UNACCOUNTED}:{plans(plan)['stack.yaml'].blockers[0].crd}"])
    assert blocks(one_waived).keys() == set(stray) - {"stack.yaml"}


def test_a_release_that_is_embedded_foreign_or_misspelt_blocks(repo):
    def write(version):
        release = helm_release("default", version)
        reference = {"apiVersion": release["apiVersion"], "kind": "HelmRelease", "name": version}
        cases = {
            "embedded": ("example.com/v1", "Wrapper", {"resources": [release]}),
            "foreign": ("helm.cattle.io/v1", "HelmChart", {"chart": "shop", "version": version}),
            "misspelt": (release["apiVersion"], "HelmRelase", release["spec"]),
            "referring": ("example.com/v1", "Alarm", {"about": reference}),
            "namesake": ("example.com/v1", "Application", {"version": version}),
        }
        for name, (api_version, kind, spec) in cases.items():
            repo.write(f"cluster/{name}.yaml", manifest(api_version, kind, name, "default", spec=spec))

    write(OLD)
    repo.write("cluster/untouched.yaml", helm_release("default", name="untouched") | {"kind": "HelmRelase"})
    repo.commit()
    write(NARROWER)

    plan = repo.judge_offline()

    assert blocks(plan) == dict.fromkeys(("embedded", "foreign", "misspelt"), UNACCOUNTED)
    assert "a slip for HelmRelease" in plans(plan)["misspelt"].blockers[0].message


def test_a_release_whose_kind_is_retyped_is_named(repo):
    write_chart(repo.folder / "charts/shop", crds=[crd_for("shop")])
    repo.write("cluster/shop.yaml", local_release("shop"))
    repo.commit()
    repo.write("cluster/shop.yaml", local_release("shop") | {"kind": "helmrelease"})

    (found,) = repo.judge_offline().blockers

    assert (found.rule.id, found.file) == (UNACCOUNTED, "cluster/shop.yaml")
    assert "helmrelease" in found.message


def test_a_submodule_blocks_only_if_its_commit_changes_and_something_names_it(repo):
    def point(name, digit):
        (repo.folder / name).mkdir(parents=True, exist_ok=True)
        repo.git("update-index", "--add", "--cacheinfo", f"160000,{digit * 40},{name}")

    repo.write("cluster/apps.yaml", *(flux_kustomization(n, f"vendor/{n}/crds") for n in ("moved", "still")))
    point("docs/theme", "1")
    point("vendor/moved", "1")
    point("vendor/still", "1")
    repo.commit()
    repo.git("checkout", "-b", "change")
    point("vendor/moved", "2")
    point("docs/theme", "2")
    repo.commit()

    assert blocks(repo.judge_offline()) == {"vendor/moved": UNACCOUNTED}


def test_charts_and_manifests_that_nothing_points_to_are_judged_by_themselves(repo):
    before = {
        **{name: [crd_for(name)] for name in ("narrowed", "widened", "emptied")},
        "needy": [crd_for("needy")],
        "switched": [when(".Values.crds", crd_for("switched"))],
    }
    after = {
        "narrowed": [crd_for("narrowed", NARROWER)],
        "widened": [crd_for("widened", WIDER)],
        "emptied": [],
        "needy": [crd_for("needy"), '{{ required "give a host" .Values.host }}'],
        "switched": [when(".Values.crds", crd_for("switched", NARROWER))],
    }
    for name, templates in before.items():
        write_chart(repo.folder / "charts" / name, templates=templates)
    repo.write("cluster/loose.yaml", crd_for("loose"))
    repo.commit()
    repo.remove("charts/emptied/templates/1.yaml")
    for name, templates in after.items():
        write_chart(repo.folder / "charts" / name, templates=templates)
    repo.write("cluster/loose.yaml", crd_for("loose", NARROWER))

    plan = repo.judge_offline()

    assert blocks(plan) == {
        **dict.fromkeys(("charts/narrowed", "cluster/loose.yaml"), "field-removed"),
        **dict.fromkeys(("charts/emptied", "charts/needy", "charts/switched"), UNACCOUNTED),
    }
    assert plans(plan)["charts/widened"].verdict == "safe"


def test_another_clusters_chart_and_a_file_that_is_left_out_pass_and_are_named(repo):
    def write(version):
        write_chart(repo.folder / "charts/theirs", templates=[crd_for("theirs", version)])
        repo.write("apps/unlisted.yaml", crd_for("unlisted", version))
        repo.write("apps/spare.yaml", note(text=version))

    repo.write("clusters/prod/apps.yaml", flux_kustomization("apps", "apps"))
    repo.write("clusters/staging/theirs.yaml", local_release("theirs"))
    repo.write("apps/kustomization.yaml", {"resources": ["note.yaml"]})
    repo.write("apps/note.yaml", note())
    write(OLD)
    repo.commit()
    write(NARROWER)

    plan = repo.judge_offline("clusters/prod")

    assert (plan.releases, plan.findings) == ((), ())
    assert "charts/theirs/templates/0.yaml" in not_checked(plan)
    assert "apps/unlisted.yaml" in not_checked(plan)
    assert "spare" not in not_checked(plan)
    assert blocks(repo.judge_offline("clusters/staging")) == {"theirs": "field-removed"}


def test_only_the_kinds_that_an_edit_touches_are_named_as_lacking_a_crd(repo):
    repo.write("cluster/all.yaml", flux_kustomization("all", "all"))
    repo.write("all/toaster.yaml", widget(kind="Toaster"))
    repo.write("all/kettle.yaml", widget(kind="Kettle"))
    repo.commit()
    repo.write("all/kettle.yaml", widget(kind="Kettle", spec={"size": 2}))

    assert not_checked(repo.judge_offline()) == "no CRD was found for Kettle.example.com"


def test_a_file_that_git_ignores_is_not_read(repo):
    repo.write("cluster/crds.yaml", flux_kustomization("crds", "crds"))
    repo.write("crds/widgets.yaml", crd_for("widget"))
    repo.write(".gitignore", "scratch/\n")
    repo.commit()
    for folder in "scratch", "kept":
        repo.write(f"{folder}/values.yaml", {"crds": False})

    assert blocks(repo.judge_offline()) == {"kept/values.yaml": UNACCOUNTED}
