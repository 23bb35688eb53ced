# For .github/workflows/. The runner needs kubectl, Helm, curl, jq, Python 3.11 and a way to reach the clusters.
name: CRDs
on:
  pull_request:
    paths: [charts/shop/**]
permissions:
  contents: read
  pull-requests: write
# An older run must not overwrite a newer one's comment.
concurrency:
  group: crds-${{ github.ref }}
  cancel-in-progress: true
jobs:
  check:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      # Put the owner of your copy of crdsafe here.
      - uses: OWNER/crdsafe@v0.1.0
        with:
          args: charts/shop --release shop -n shop --context staging --context prod
