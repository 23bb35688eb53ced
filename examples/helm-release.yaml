apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: widgets, namespace: default}
spec:
  interval: 1h
  chart:
    spec:
      chart: ./widgets
      sourceRef: {kind: GitRepository, name: flux-system, namespace: flux-system}
  upgrade: {crds: CreateReplace}
