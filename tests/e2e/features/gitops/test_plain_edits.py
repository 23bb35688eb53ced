"""Edits that pass although their release cannot be rendered or decrypted, and those that do not."""

from tests.support.builders import INTEGER, crd, obj
from tests.support.charts import config_map, when, write_chart
from tests.support.gitops import (
    OLD,
    WIDER,
    blocks,
    crd_for,
    flux_kustomization,
    local_release,
    manifest,
    not_checked,
    note,
    plans,
    put_in_use,
)

UNREADABLE = "release-unreadable"


def encrypted(name, namespace, key, ciphertext="AAAA"):
    data = {key: f"ENC[AES256_GCM,data:{ciphertext},iv:AAAA,tag:AAAA,type:str]"}
    return manifest("v1", "Secret", name, namespace, stringData=data, sops={"version": "3.9.0"})


def test_only_a_plain_edit_passes_in_a_release_that_cannot_be_rendered(repo):
    kept = note("kept")
    after = {
        "edited": [kept, note("edited", "two")],
        "added": [kept, note("added"), note("more")],
        "removed": [kept],
        "definition": [kept, note("definition"), crd_for("more")],
        "namespace": [kept, note("namespace"), manifest("v1", "Namespace", "shop", "")],
        "release": [kept, note("release"), flux_kustomization("more", "more")],
        "values": [kept, note("values", "two")],
    }
    for name in after:
        repo.write(f"cluster/{name}.yaml", flux_kustomization(name, name))
        listed = {"resources": ["all.yaml", "crd.yaml"], "generators": ["plugin.yaml"]}
        repo.write(f"{name}/kustomization.yaml", listed)
        repo.write(f"{name}/plugin.yaml", manifest("viaduct.ai/v1", "ksops", "secrets", "", files=[]))
        repo.write(f"{name}/crd.yaml", crd_for(name))
        repo.write(f"{name}/all.yaml", kept, note(name))
    write_chart(repo.folder / "charts/shop")
    repo.write("more/note.yaml", note())
    values = [{"kind": "ConfigMap", "name": "values", "valuesKey": "text", "targetPath": "text"}]
    repo.write("cluster/shop.yaml", local_release("shop", valuesFrom=values))
    repo.commit()
    for name, manifests in after.items():
        repo.write(f"{name}/all.yaml", *manifests)

    plan = repo.judge_offline()

    assert blocks(plan) == dict.fromkeys(after.keys() - {"edited", "added"}, UNREADABLE)
    assert "the edit can change no CRD" in not_checked(plans(plan)["edited"])


def test_an_encrypted_variable_blocks_only_a_crd_that_uses_it(repo):
    def write(text, version):
        repo.write("plain/note.yaml", note(text=f"{text} ${{DOMAIN}}"))
        repo.write("beside/all.yaml", note(text="${DOMAIN}"), crd_for("beside", version))
        host = {"type": "string", "default": "${DOMAIN}"}
        repo.write("using/crd.yaml", crd(spec=obj(host=host, **{text: INTEGER}, one=INTEGER)))

    names, variables = ("plain", "beside", "using"), {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}
    repo.write("cluster/all.yaml", *(flux_kustomization(name, name, postBuild=variables) for name in names))
    repo.write("cluster/vars.sops.yaml", encrypted("vars", "flux-system", "DOMAIN"))
    write("first", OLD)
    repo.write("using/crd.yaml", crd(spec=obj(one=INTEGER)))
    repo.commit()
    write("second", WIDER)

    plan = repo.judge_offline()

    assert blocks(plan) == {"using": UNREADABLE}
    assert plans(plan)["beside"].verdict == "safe"
    assert "plain" in plans(plan)


def test_encrypted_or_missing_values_block_only_if_a_crd_template_uses_values(repo):
    def write(version):
        password = config_map("login") | {"data": {"password": "{{ .Values.password }}"}}
        switched = when(".Values.crds", crd_for("switched", version))
        for name, template in ("fixed", crd_for("fixed", version)), ("switched", switched):
            write_chart(repo.folder / name, version, templates=[template, password], values={"crds": True})

    whole, absent = ([{"kind": "Secret", "name": name}] for name in ("login", "absent"))
    repo.write(
        "cluster/all.yaml",
        encrypted("login", "default", "values.yaml"),
        local_release("fixed", "fixed", valuesFrom=whole),
        local_release("switched", "switched", valuesFrom=whole),
        local_release("missing", "switched", valuesFrom=absent),
        local_release("one-key", "switched", valuesFrom=[whole[0] | {"targetPath": "password"}]),
        local_release("the-switch", "switched", valuesFrom=[whole[0] | {"targetPath": "crds"}]),
    )
    write(OLD)
    repo.commit()
    write(WIDER)

    plan = repo.judge_offline()

    assert blocks(plan) == dict.fromkeys(("switched", "missing", "the-switch"), UNREADABLE)
    assert {finding.path for finding in plan.blockers} == {".values"}
    assert plans(plan)["fixed"].verdict == plans(plan)["one-key"].verdict == "safe"


def test_the_clusters_copy_stands_in_for_an_encrypted_file_until_that_changes(sh, repo, group, namespace):
    def write(version):
        templates = [when(".Values.crds", crd_for("shop", version, group))]
        write_chart(repo.folder / "charts/shop", version, templates=templates)

    put_in_use(sh, namespace, crd_for("shop", group=group))
    secret = manifest("v1", "Secret", "login", namespace, stringData={"values.yaml": "crds: true"})
    sh.plane.api("POST", f"/api/v1/namespaces/{namespace}/secrets", secret)
    values = [{"kind": "Secret", "name": "login"}]
    repo.write("cluster/shop.yaml", local_release("shop", namespace=namespace, valuesFrom=values))
    repo.write("cluster/login.yaml", encrypted("login", namespace, "values.yaml"))
    write(OLD)
    repo.commit()
    write(WIDER)

    assert plans(repo.judge())["shop"].verdict == "safe"

    repo.write("cluster/login.yaml", encrypted("login", namespace, "values.yaml", "BBBB"))
    assert blocks(repo.judge()) == {"shop": UNREADABLE}
