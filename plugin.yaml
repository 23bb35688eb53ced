# The legacy format, which both Helm 3 and Helm 4 load.
name: crdsafe
version: 0.1.0
usage: upgrade, install, roll back and uninstall without losing a CRD
description: A drop-in for helm upgrade, install, rollback and uninstall that handles CRDs safely.
platformCommand:
  - command: ${HELM_PLUGIN_DIR}/bin/helm-crdsafe
