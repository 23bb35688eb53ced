# `make dist` writes dist/crdsafe.yaml from this: each platform that was built, with its `uri` and `sha256`.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: crdsafe
spec:
  version: v0.1.0
  shortDescription: Upgrade CRDs without losing data
  description: |
    Compares a cluster's CustomResourceDefinitions with those of a chart or a
    manifest, and names the live objects that the change would hurt. Applies
    CRDs safely, and frees deletions that are stuck on finalizers.
  caveats: |
    Charts need Helm 3 or 4 on PATH.
    For shell completion, make a link to kubectl-crdsafe on your PATH
    and name it kubectl_complete-crdsafe.
  platforms:
    - selector: {matchLabels: {os: linux, arch: amd64}}
      bin: kubectl-crdsafe
    - selector: {matchLabels: {os: linux, arch: arm64}}
      bin: kubectl-crdsafe
    - selector: {matchLabels: {os: darwin, arch: amd64}}
      bin: kubectl-crdsafe
    - selector: {matchLabels: {os: darwin, arch: arm64}}
      bin: kubectl-crdsafe
    - selector: {matchLabels: {os: windows, arch: amd64}}
      bin: kubectl-crdsafe.exe
