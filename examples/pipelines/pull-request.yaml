# For .github/workflows/. The runner needs kubectl, Helm, crdsafe and a way to reach the clusters.
name: CRDs
on:
  pull_request:
    paths: [charts/shop/**]
permissions:
  contents: read
  pull-requests: write
jobs:
  check:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - name: Check the CRDs against each cluster, and comment
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
        run: |
          code=0
          kubectl crdsafe diff charts/shop --release shop -n shop \
            --context staging --context prod -o markdown > comment.md || code=$?
          if [ -s comment.md ]; then
            gh pr comment "$NUMBER" --body-file comment.md --edit-last --create-if-none
          fi
          exit "$code"
