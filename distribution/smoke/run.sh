#!/bin/sh
# Checks with no cluster that the given kubectl-crdsafe loads its rules and its native libraries.
set -eu
here=$(dirname "$0")
"$1" explain field-removed
code=0
report=$("$1" diff --from "$here/old.yaml" -f "$here/new.yaml" --objects "$here/objects.yaml" -o json) || code=$?
echo "$report" | grep '"invalid"'
test "$code" = 3
