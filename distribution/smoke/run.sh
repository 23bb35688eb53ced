#!/bin/sh
# Checks with no cluster that kubectl-crdsafe loads its rules and its native libraries, and starts its jq worker.
# The arguments are the command that runs it.
set -eu
here=$(dirname "$0")
"$@" explain field-removed
set -- "$@" diff --from "$here/old.yaml" -f "$here/new.yaml" --objects "$here/objects.yaml" -o json
code=0
report=$("$@") || code=$?
echo "$report" | grep '"invalid"'
test "$code" = 3
"$@" --rewrite 'widgets.example.com=.size = 4'
