"""The objects of Flux and Argo CD, with no controller behind them."""

import re

from tests.support.routes import paste

KINDS = {
    "HelmRelease": ("helm.toolkit.fluxcd.io", "helmreleases"),
    "HelmRepository": ("source.toolkit.fluxcd.io", "helmrepositories"),
    "Application": ("argoproj.io", "applications"),
}


def declare(shop, kind, spec, **more):
    metadata = {"name": "shop", "namespace": shop.namespace}
    shop.sh.apply(
        {"apiVersion": f"{KINDS[kind][0]}/v1", "kind": kind, "metadata": metadata, "spec": spec, **more}
    )


def by_flux(shop, charts, history, *flags):
    charts.fill(history)
    shop.helm("install", "shop", "--repo", charts.url, "--version", "1.0.0", *flags)
    helm_release(shop, charts)


def helm_release(shop, charts, **more):
    declare(shop, "HelmRepository", {"url": charts.url})
    wanted = {"chart": "shop", "version": "1.x", "sourceRef": {"kind": "HelmRepository", "name": "shop"}}
    declare(shop, "HelmRelease", {"chart": {"spec": wanted}, **more})


def by_argo(shop, source, server="https://kubernetes.default.svc", **more):
    destination = {"server": server, "namespace": shop.namespace}
    declare(shop, "Application", {"source": source, "destination": destination}, **more)


def source_of(charts, revision="1.0.0", **helm):
    return {"repoURL": charts.url, "chart": "shop", "targetRevision": revision, "helm": helm}


def follow_as_flux(shop, charts, steps):
    for step in steps:
        if step["command"]:
            paste(shop.sh, step["command"])
        elif found := re.search(r" to (\d\S+), and", step["advice"]):
            number = found[1]
            flags = "--take-ownership", "--server-side=false"
            shop.helm("upgrade", "shop", "--repo", charts.url, "--version", number, *flags)


def deploy(shop, charts, deployer, history):
    """Version 1.0.0. An Application gets just its CRDs."""
    if deployer == "flux":
        by_flux(shop, charts, history, "--server-side=false")
    else:
        charts.fill(history)
        shop.sh.apply(*(each for part in history["1.0.0"].values() for each in part))
        by_argo(shop, source_of(charts))
