"""Each example of the Gateway API, valid or not, gets the server's verdict."""

from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.schema.hits import Effect
from kubectl_crdsafe.schema.replay import Admission
from tests.support.corpus_objects import corpus_crds, corpus_manifests
from tests.support.differential.server import complaints
from tests.support.plane import CRDS, wait_for

RELEASES = [
    f"{number}-{channel}"
    for number in ("1.0.0", "1.2.1", "1.4.1")
    for channel in ("standard", "experimental")
]


def renamed(crd, group, number):
    """Under a name of its own, so that all releases can be installed at once."""
    kind = f"R{number}{crd.kind}"
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    metadata = {"name": f"{names['plural']}.{group}"}
    return Crd({**crd.manifest, "metadata": metadata, "spec": {**crd.spec, "group": group, "names": names}})


def examples(plane, group):
    for number, release in enumerate(f"gateway-api/{release}" for release in RELEASES):
        sets = ("objects", "invalid") if release.endswith("standard") else ("objects",)
        manifests = [manifest for name in sets for manifest in corpus_manifests(f"{release}.{name}")]
        for kind, crd in corpus_crds(release).items():
            if own := [manifest for manifest in manifests if manifest["kind"] == kind]:
                live = Crd(plane.api("POST", CRDS, renamed(crd, group, number).manifest))
                admission = Admission(live)
                yield from ((release, live, admission, manifest) for manifest in own)


def create(plane, crd, version, manifest):
    resource = crd.resource(version)
    scope = "namespaces/default/" if resource.namespaced else ""
    path = f"/apis/{resource.api_version}/{scope}{resource.plural}"
    wait_for(lambda: plane.request("GET", path).status == 200, path)
    return plane.request("POST", f"{path}?dryRun=All", manifest)


def test_admission_agrees_with_the_server(plane, group):
    verdicts = []
    for release, crd, admission, example in list(examples(plane, group)):
        name, version = example["metadata"]["name"], example["apiVersion"].split("/")[1]
        if version not in crd.served_versions:
            continue
        manifest = {
            **example,
            "apiVersion": f"{group}/{version}",
            "kind": crd.kind,
            "metadata": {"name": name},
        }

        prediction, response = admission.predict(manifest), create(plane, crd, version, manifest)

        refused, unknown = bool(complaints(response)), "unknown field" in response.headers.get("Warning", "")
        effects = {hit.effect for hit in prediction.hits}
        assert (Effect.INVALID in effects, Effect.LOSES_DATA in effects) == (refused, unknown), (
            release,
            name,
        )
        assert not prediction.undecided
        verdicts.append(refused)
    print(f"{len(verdicts)} examples, {sum(verdicts)} refused")
    assert verdicts.count(True) > 50
    assert verdicts.count(False) > 200
