# A pushed tag builds every platform and drafts a release. See docs/install.md.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Check that the tag is the version
        run: test "$GITHUB_REF_NAME" = "v$(python -c 'import kubectl_crdsafe as c; print(c.__version__)')"
      - name: Let the tests make their own mount and network namespaces
        run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
      - run: make lint test long

  bundle:
    strategy:
      matrix:
        # A Linux bundle uses the host's glibc if that is as new as the one that it was built on, and otherwise
        # its own. So it builds on the oldest that the CEL library takes.
        include:
          - platform: linux-amd64
            wheels: x86_64-manylinux_2_28
            runner: ubuntu-24.04
            container: almalinux:8
          - platform: linux-arm64
            wheels: aarch64-manylinux_2_28
            runner: ubuntu-24.04-arm
            container: almalinux:8
          - {platform: darwin-amd64, wheels: x86_64-apple-darwin, runner: macos-15-intel}
          - {platform: darwin-arm64, wheels: aarch64-apple-darwin, runner: macos-15}
          - {platform: windows-amd64, wheels: x86_64-pc-windows-msvc, runner: windows-2022}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    env:
      PYTHON: ${{ matrix.container && 'python3.12' || 'python' }}
      WHEELS: ${{ matrix.wheels }}
      MACOSX_DEPLOYMENT_TARGET: "13.0"
    steps:
      # Without tsflags, the image leaves out documentation, and some licences with it.
      - if: matrix.container
        run: >
          dnf install --assumeyes --enablerepo=powertools --setopt=tsflags=
          binutils gcc git glibc-static python3.12 python3.12-pip
      - if: ${{ !matrix.container }}
        uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/checkout@v4
      # pip would take wheels for the runner's own macOS, and the bundle would not start on an older one.
      - name: Build
        run: |
          "$PYTHON" -m pip install --constraint constraints.txt uv
          "$PYTHON" -m uv pip install --system --python-platform "$WHEELS" --only-binary :all: \
            --constraint constraints.txt --requirement pyproject.toml pyinstaller
          "$PYTHON" -m pip install --no-deps --editable .
          "$PYTHON" -m distribution bundle
      - run: sh distribution/smoke/run.sh build/bundle/kubectl-crdsafe
      - if: matrix.container
        run: sh distribution/smoke/no_libc.sh build/bundle
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: dist/*-${{ matrix.platform }}.*
          if-no-files-found: error

  publish:
    needs: [test, bundle]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Build the wheel, the sdist, the krew manifest and the checksums
        run: |
          python -m pip install --constraint constraints.txt --editable . build
          python -m build
          python -m distribution index \
            --download-url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
      - name: Sign the Helm archives
        env:
          SIGNING_KEY: ${{ secrets.HELM_SIGNING_KEY }}
        run: |
          printenv SIGNING_KEY | gpg --batch --import
          key=$(gpg --list-secret-keys --with-colons | awk -F: '$1 == "fpr" { print $10; exit }')
          python -m distribution sign --key "$key"
          gpg --output dist/crdsafe-keyring.gpg --export "$key"
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --generate-notes
