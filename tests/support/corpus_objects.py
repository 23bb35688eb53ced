"""The corpus, parsed."""

from kubectl_crdsafe.crds.manifests import parse_manifests
from kubectl_crdsafe.kube.crd import Crd, is_crd
from tests.support.corpus import corpus_bytes


def corpus_manifests(name):
    return [document.manifest for document in parse_manifests(corpus_bytes(name), name)]


def corpus_crds(release):
    """The CRDs of a release such as `traefik/28.0.0`, by kind."""
    crds = [Crd(manifest) for manifest in corpus_manifests(f"{release}.crds") if is_crd(manifest)]
    return {crd.kind: crd for crd in crds}
