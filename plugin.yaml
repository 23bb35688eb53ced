# The legacy format, which both Helm 3 and Helm 4 load.
name: crdsafe
version: 0.1.0
usage: upgrade, install, roll back and uninstall without losing a CRD
description: A drop-in for helm upgrade, install, rollback and uninstall that handles CRDs safely.
platformCommand:
  - command: ${HELM_PLUGIN_DIR}/bin/helm-crdsafe
  - os: windows
    command: ${HELM_PLUGIN_DIR}\bin\helm-crdsafe.exe
# A release archive brings its program. Only a source tree has one to set up.
platformHooks:
  install: &set-up
    - command: sh
      args:
        - -c
        # Helm would paste a plain variable into the script unquoted, so this one is in two parts.
        - |
          eval 'cd "$''HELM_PLUGIN_DIR"' || exit
          if [ ! -f pyproject.toml ]; then
            exit 0
          elif ldd --version 2>&1 | grep -q musl; then
            echo "error: crdsafe cannot be installed from source on musl (Alpine): its CEL library needs glibc"
            echo "Use a release archive, which brings its own glibc."
          elif command -v python3 >/dev/null; then
            exec python3 -I distribution/install_plugin.py
          else
            echo "error: installing from source needs Python 3.11 to 3.14, and python3 is not on PATH"
            echo "Install Python, or use a release archive, which needs none."
          fi >&2
          echo "Before you install again, run: helm plugin uninstall crdsafe" >&2
          exit 1
    - os: windows
      command: cmd
      args: [/c, if, exist, '${HELM_PLUGIN_DIR}\pyproject.toml', python, -I, '${HELM_PLUGIN_DIR}\distribution\install_plugin.py']
  update: *set-up
