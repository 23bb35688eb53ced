"""The CRDs and objects to measure with: real ones where there is a corpus, or generated ones of like size."""

import gzip
import random

from kubectl_crdsafe.codec.yaml_dump import dump_documents
from kubectl_crdsafe.kube.objects import ObjectName
from tests.support.builders import STRING, crd, obj
from tests.support.stored import Objects

GROUP = "monitoring.coreos.com"
_LABELS = {f"app.kubernetes.io/{key}": f"shop-{key}" for key in ("name", "instance", "component", "part-of")}
_ENDPOINT = {
    "interval": "30s",
    "path": "/metrics",
    "scheme": "https",
    "tlsConfig": {"insecureSkipVerify": True},
}
_SPEC = {
    "endpoints": [{**_ENDPOINT, "port": port} for port in ("web", "admin")],
    "selector": {"matchLabels": _LABELS},
}
_NAMESPACES = 200


def crd_sets(corpus, folder):
    """The files of an older and a newer release."""
    paths = folder / "old.yaml", folder / "new.yaml"
    for path, release, newer in zip(paths, ("68.4.0", "88.5.3"), (False, True), strict=True):
        if corpus:
            path.write_bytes(
                gzip.decompress((corpus / f"kube-prometheus-stack/{release}.crds.yaml.gz").read_bytes())
            )
        else:
            path.write_text(dump_documents(_generated(newer)))
    return paths


def _generated(newer):
    """Ten CRDs in about 4 MB. The newer set rewords, adds and narrows a share of the fields."""
    words = [
        "scrape",
        "target",
        "label",
        "the",
        "of",
        "secret",
        "interval",
        "whether",
        "defines",
        "a",
        "proxy",
    ]

    def field(seed):
        dice = random.Random(seed)
        description, fate = " ".join(dice.choices(words, k=35)), dice.random()
        reworded, narrowed = newer and fate < 0.4, newer and fate < 0.03
        return {
            **STRING,
            "description": description + "." * reworded,
            **({"minLength": 1} if narrowed else {}),
        }

    endpoint = {name: {**STRING, **({"minLength": 1} if newer else {})} for name in (*_ENDPOINT, "port")}
    endpoint["tlsConfig"] = obj(insecureSkipVerify={"type": "boolean"})
    selector = obj(matchLabels={"type": "object", "additionalProperties": STRING})
    for kind in "ServiceMonitor", *(f"Kind{number}" for number in range(9)):
        groups = {
            f"group{g}": obj(**{f"field{f}": field(f"{kind}{g}-{f}") for f in range(24 if newer else 20)})
            for g in range(55)
        }
        spec = obj(endpoints={"type": "array", "items": obj(**endpoint)}, selector=selector, **groups)
        yield crd(GROUP, spec, kind=kind)


def grow_service_monitors(plane, start, end):
    monitors = Objects(plane, GROUP, kind="ServiceMonitor")
    monitors.apply("pattern", _SPEC, labels=_LABELS)
    pattern = monitors.in_etcd()["pattern"]
    monitors.delete("pattern")
    for number in range(start, min(end, _NAMESPACES)):
        plane.api("POST", "/api/v1/namespaces", {"metadata": {"name": f"team-{number}"}})
    names = (ObjectName(f"team-{number % _NAMESPACES}", f"monitor-{number}") for number in range(start, end))
    monitors.copy_in_etcd(pattern, names)
