#!/bin/sh
# Runs run.sh on the given Linux bundle, in a root that holds nothing else. It must be allowed to chroot.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
mkdir -p "$root$here" "$root/dev" "$root/tmp"
cp "$here"/*.yaml "$root$here"
cp -RL "$1" "$root/bundle"
# A container may not make a device, and what is written here is never read.
: >"$root/dev/null"
sh "$here/run.sh" chroot "$root" /bundle/kubectl-crdsafe
