name: crdsafe
description: Check a change to CRDs against the objects that exist, and keep one pull-request comment up to date.
inputs:
  args:
    description: The arguments of `kubectl crdsafe diff`. Quotes group words, and nothing is expanded.
    required: true
  key:
    description: >-
      Tells this comment from those of other crdsafe checks on the same pull request.
      By default it is the job's ID, with a checksum of its matrix values if it has any.
  token:
    description: A token that may write to pull requests.
    default: ${{ github.token }}
runs:
  using: composite
  steps:
    - name: Install crdsafe, unless the runner has it
      shell: bash
      run: |
        if ! command -v kubectl-crdsafe; then
          python3 -m venv "$RUNNER_TEMP/crdsafe"
          "$RUNNER_TEMP/crdsafe/bin/pip" install --quiet \
            --constraint "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH"
          echo "$RUNNER_TEMP/crdsafe/bin" >> "$GITHUB_PATH"
        fi
    - name: Check the CRDs, and comment
      shell: bash
      env:
        ARGS: ${{ inputs.args }}
        KEY: ${{ inputs.key }}
        MATRIX: ${{ toJSON(matrix) }}
        TOKEN: ${{ inputs.token }}
        NUMBER: ${{ github.event.pull_request.number }}
      run: bash "$GITHUB_ACTION_PATH/examples/pipelines/github-gate.sh"
