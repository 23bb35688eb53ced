"""Changes that reach a CRD by way of something else: a template, a provider, a values file or a live mark."""

from tests.support.builders import crd, widget
from tests.support.charts import when, write_chart
from tests.support.gitops import (
    NARROWER,
    OLD,
    URL,
    Repository,
    blocks,
    crd_for,
    flux_kustomization,
    local_application,
    local_release,
    manifest,
    not_checked,
    note,
    put_in_use,
    with_metadata,
)

UNREADABLE, UNACCOUNTED = "release-unreadable", "change-unaccounted"
FINALIZER = "resources-finalizer.argocd.argoproj.io"
OPERATOR = "fluxcd.controlplane.io/v1"


def application_set(name, generator, template):
    spec = {"goTemplate": True, "generators": [generator], "template": template}
    return manifest("argoproj.io/v1alpha1", "ApplicationSet", name, "argocd", spec=spec)


def test_a_parameter_that_cannot_be_filled_in_still_counts_as_changed(repo):
    def files(name):
        return {"git": {"repoURL": URL, "revision": "HEAD", "files": [{"path": f"{name}/*.json"}]}}

    template = local_application("piped", {"path": '{{ .folder | default "old" }}'})
    inner = local_release("inner", chart="<< inputs.folder >>")
    takes_inputs = {"inputsFrom": [{"kind": "ResourceSetInputProvider", "name": "pin"}], "resources": [inner]}
    repo.write(
        "cluster/all.yaml",
        application_set("piping", files("piped"), template),
        application_set("merging", {"merge": {"generators": [files("merged")]}}, local_application("fixed")),
        manifest(OPERATOR, "ResourceSet", "provided", "default", spec=takes_inputs),
        flux_kustomization("inputs", "inputs"),
    )
    repo.write("fixed/note.yaml", note())
    for folder in "old", "new":
        for name in "piped", "merged":
            repo.write(f"{name}/config.json", f'{{"folder": "{folder}"}}')
        spec = {"type": "Static", "defaultValues": {"folder": folder}}
        repo.write(
            "inputs/pin.yaml", manifest(OPERATOR, "ResourceSetInputProvider", "pin", "default", spec=spec)
        )
        if folder == "old":
            repo.commit()

    assert blocks(repo.judge_offline()) == {
        "piped": UNREADABLE,
        "merging": UNREADABLE,
        "provided": UNACCOUNTED,
    }


def test_an_unknown_generator_is_taken_to_give_a_cluster_for_each_values_file(repo):
    templates = [when(".Values.new", crd_for("widget", NARROWER)), when("not .Values.new", crd_for("widget"))]
    write_chart(repo.folder / "shop", templates=templates)
    helm = {"valueFiles": ["/envs/{{ .name }}.yaml"], "ignoreMissingValueFiles": True}
    template = local_application("shop-{{ .name }}", {"path": "shop", "helm": helm})
    repo.write("cluster/set.yaml", application_set("shops", {"clusters": {}}, template))
    for name in "prod", "scaled", "spare":
        repo.write(f"envs/{name}.yaml", {"new": False})
    repo.commit()
    repo.write("envs/prod.yaml", {"new": True})
    repo.write("envs/added.yaml", {"new": True})
    repo.write("envs/scaled.yaml", {"replicas": 2})

    assert blocks(repo.judge_offline()) == dict.fromkeys(("shop-prod", "shop-added"), "field-removed")


def test_an_unknown_generator_blocks_if_it_changes_and_not_if_the_template_does(repo):
    def write(label, folder):
        picking = {"clusters": {"selector": {"matchLabels": {"tier": label}}}}
        repo.write("cluster/a.yaml", application_set("picking", picking, local_application("one")))
        moving = local_application("moving", {"path": folder})
        repo.write("cluster/b.yaml", application_set("templated", {"clusters": {}}, moving))
        repo.write(f"{folder}/note.yaml", note())

    write("all", "one")
    repo.commit()
    write("few", "two")

    assert blocks(repo.judge_offline()) == {"picking": UNREADABLE}


def test_a_values_file_that_helm_secrets_decrypts_blocks_only_if_a_crd_reads_values(repo):
    for name, templates in ("plain", []), ("operator", [when(".Values.crds", crd_for("widget"))]):
        write_chart(repo.folder / name, templates=templates, values={"crds": True})
        repo.write(
            f"cluster/{name}.yaml",
            local_application(name, {"helm": {"valueFiles": ["secrets://../own.yaml"]}}),
        )
    repo.write("own.yaml", {"token": "ENC[one]"})
    repo.commit()
    repo.write("own.yaml", {"token": "ENC[two]"})

    assert blocks(repo.judge_offline()) == {"operator": UNREADABLE}


def test_with_no_cluster_a_chart_gets_the_api_that_it_insists_on(repo):
    insists = '{{ if not (.Capabilities.APIVersions.Has "example.com/v1") }}{{ fail "Add it." }}{{ end }}'
    repo.write("cluster/shop.yaml", local_application("shop"))
    for version in OLD, NARROWER:
        write_chart(repo.folder / "shop", templates=[insists, crd_for("widget", version)])
        if version == OLD:
            repo.commit()

    assert blocks(repo.judge_offline()) == {"shop": "field-removed"}


def test_a_chart_that_nothing_points_to_is_judged_with_each_values_file_beside_it(repo):
    write_chart(repo.folder / "cluster/umbrella", values={"part": {"crds": False}})
    repo.write("cluster/umbrella/values-prod.yaml", {"part": {"crds": True}})
    for version in OLD, NARROWER:
        part = repo.folder / "cluster/umbrella/charts/part"
        write_chart(part, name="part", templates=[when(".Values.crds", crd_for("widget", version))])
        if version == OLD:
            repo.commit()

    assert blocks(repo.judge_offline()) == {"cluster/umbrella/values-prod.yaml": "field-removed"}


def test_a_file_that_a_helmfile_names_by_a_template_is_its_values(repo):
    values = "config/{{`{{ .Release.Name }}`}}.yaml"
    repo.write("helmfile.yaml.gotmpl", f'releases:\n- {{name: shop, chart: a/shop, values: ["{values}"]}}')
    repo.write("config/shop.yaml", {"crds": True})
    repo.commit()
    repo.write("README.md", "A fleet.")
    assert blocks(repo.judge_offline(".")) == {}

    repo.write("config/shop.yaml", {"crds": False})
    assert blocks(repo.judge_offline(".")) == {"config/shop.yaml": UNACCOUNTED}


def test_objects_in_untouched_releases_are_evidence_or_are_said_to_be_missing(repo):
    def user(kind):
        return widget(spec={"legacy": "x"}) | {"kind": kind}

    repo.write("beside/kustomization.yaml", {"resources": ["https://git.example.com/base?ref=v1", "a.yaml"]})
    repo.write("beside/a.yaml", user("Beside"))
    write_chart(repo.folder / "charts/shop", templates=[user("Templated")])
    repo.write("cluster/users.yaml", flux_kustomization("users", "beside"), local_release("shop"))
    for version in OLD, NARROWER:
        for name in "beside", "templated", "unused":
            harmless = widget(name="small", spec={"size": 1}) | {"kind": name.capitalize()}
            repo.write(f"cluster/{name}.yaml", crd_for(name, version), harmless)
        if version == OLD:
            repo.commit()

    expected = {f"cluster/{name}.yaml": "field-removed" for name in ("beside", "templated")}
    assert blocks(repo.judge_offline()) == expected


def test_a_new_label_on_a_forced_crd_may_be_refused(sh, repo, group, namespace):
    put_in_use(sh, namespace, crd_for("widget", group=group))
    repo.write("cluster/crds.yaml", flux_kustomization("crds", "crds", force=True))
    repo.write("crds/crd.yaml", crd_for("widget", group=group))
    repo.commit()
    repo.write("crds/crd.yaml", crd_for("widget", group=group, labels={"version": "1.2.0"}))

    assert blocks(repo.judge()) == {"crds": "crd-recreated"}
    assert blocks(repo.judge(ask_server=True)) == {}


def test_a_finalizer_that_only_the_live_application_has_makes_its_removal_cascade(own_sh):
    sh, repo = own_sh, Repository(own_sh)
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": "v1alpha1", "served": True, "storage": True, "schema": anything}]
    space = manifest("v1", "Namespace", "shop", "")
    sh.apply(
        crd("argoproj.io", kind="Application", versions=versions),
        space,
        space | {"metadata": {"name": "argocd"}},
    )
    put_in_use(sh, "shop", crd_for("widget"))
    application = local_application("shop", {"helm": {"parameters": [{"name": "replicas", "value": "2"}]}})
    write_chart(repo.folder / "shop", templates=[space])
    repo.write("cluster/shop.yaml", application)
    repo.commit()
    repo.write("cluster/shop.yaml", note())
    sh.apply(application)
    assert blocks(repo.judge()) == {}

    sh.apply(with_metadata(application, finalizers=[FINALIZER]))
    assert blocks(repo.judge()) == {"shop": "deletion-cascades"}


def test_a_chart_that_another_tool_installs_is_named(repo):
    repo.write("cluster/note.yaml", note())
    for version in OLD, NARROWER:
        repo.write("roles/shop/defaults/main.yml", {"url": "https://charts.example.com", "version": version})
        repo.write("roles/time/defaults/main.yml", {"url": "https://time.example.com", "version": version})
        if version == OLD:
            repo.commit()

    assert (
        not_checked(repo.judge_offline("."))
        == "changed files that nothing here deploys: roles/shop/defaults/main.yml"
    )


def test_an_object_that_becomes_a_hook_blocks_and_one_that_was_a_hook_does_not(repo):
    hook = {"helm.sh/hook": "pre-upgrade"}
    for size, marks in (1, {}), (2, hook):
        for name, own in ("becomes", marks), ("was", hook):
            repo.write(f"cluster/{name}.yaml", local_application(name))
            repo.write(f"{name}/cart.yaml", widget(spec={"size": size}, annotations=own))
        if not marks:
            repo.commit()

    assert blocks(repo.judge_offline()) == {"becomes": "deletion-cascades"}


def test_a_renamed_application_deletes_the_objects_that_its_successor_declares(sh, repo, group, namespace):
    put_in_use(sh, namespace, crd_for("widget", group=group))
    repo.write("shop/cart.yaml", widget(group, namespace=namespace))
    for name in "shop", "store":
        application = local_application(name, {"path": "shop"})
        repo.write("cluster/shop.yaml", with_metadata(application, finalizers=[FINALIZER]))
        if name == "shop":
            repo.commit()

    assert blocks(repo.judge()) == {"shop": "deletion-cascades"}
    assert [(f.rule.id, f.severity) for f in repo.judge_offline().findings] == [("deletion-cascades", "warn")]


def test_a_range_of_tags_has_its_edits_judged_and_blocks_where_it_is_new(repo):
    def following(name):
        return local_application(name, {"path": "shop", "targetRevision": "1.*"})

    repo.write("cluster/shop.yaml", following("shop"))
    repo.write("shop/crd.yaml", crd_for("widget"))
    repo.commit()
    repo.write("cluster/store.yaml", following("store"))
    assert blocks(repo.judge_offline()) == {"store": UNREADABLE}

    repo.remove("cluster/store.yaml")
    repo.write("shop/crd.yaml", crd_for("widget", NARROWER))
    assert blocks(repo.judge_offline()) == {"shop": "field-removed"}
