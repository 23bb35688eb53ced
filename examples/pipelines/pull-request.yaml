# For .github/workflows/. The runner needs git, kubectl, Helm, curl, jq, Python 3.11 and a way to reach the cluster.
# Have CODEOWNERS cover this file and any policy file, since a pull request is checked by its own copy of both.
name: CRDs
# No `paths` filter: a required check that never starts holds up the merge.
on:
  pull_request:
    # A change of the target branch is an edit.
    types: [opened, synchronize, reopened, edited]
  merge_group:
permissions:
  contents: read
  pull-requests: write
# An older run must not overwrite a newer one's comment.
concurrency:
  group: crds-${{ github.ref }}
  cancel-in-progress: true
jobs:
  check:
    name: crdsafe
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
        with:
          # Every branch and tag, since a release may be deployed from one.
          fetch-depth: 0
          persist-credentials: false
      - id: target
        name: Find the target branch
        env:
          # A merge queue gives it as refs/heads/NAME.
          REF: ${{ github.base_ref || github.event.merge_group.base_ref }}
        run: echo "branch=${REF#refs/heads/}" >> "$GITHUB_OUTPUT"
      # Put the owner of your copy of crdsafe here.
      - uses: OWNER/crdsafe@v0.1.0
        with:
          args: --gitops clusters/prod --base "origin/${{ steps.target.outputs.branch }}"
