name: check

on:
  pull_request:
  push:
    branches: [main]
  # One long test takes the newest Kubernetes client, which changes without a commit here.
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

concurrency:
  group: check-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        targets: [lint test, long]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Keep the programs that the tests install
        uses: actions/cache@v4
        with:
          path: ~/.cache/crdsafe-test
          key: programs-${{ matrix.targets }}-${{ hashFiles('tests/support/**') }}
          restore-keys: programs-${{ matrix.targets }}-
      - name: Let the tests make their own mount and network namespaces
        run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
      - run: make ${{ matrix.targets }}
