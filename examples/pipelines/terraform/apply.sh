#!/bin/sh
# Runs kubectl crdsafe apply, with each of CRDSAFE_VALUES_0, CRDSAFE_VALUES_1 and so on as a values file.
set -eu

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

index=0
while printenv "CRDSAFE_VALUES_$index" > "$folder/$index.yaml"; do
  set -- "$@" "--values=$folder/$index.yaml"
  index=$((index + 1))
done

kubectl crdsafe apply "$@"
