"""A Helm post-renderer that edits templated CRDs as a JSON file says: versions, conversion and keep mark."""

import sys
from pathlib import Path

import orjson

from kubectl_crdsafe.codec.stored_manifest import (
    keeping_by_default,
    swapping_conversions,
    with_ca_bundles,
    with_policies,
    with_versions,
)


def main(path: str) -> None:
    edits = orjson.loads(Path(path).read_bytes())
    manifest = with_policies(sys.stdin.buffer.read().decode(), edits["policies"])
    manifest = with_versions(manifest, edits["versions"])
    manifest = with_ca_bundles(manifest, edits["caBundles"])
    manifest, held_back = swapping_conversions(manifest, edits["conversions"])
    if held_back:
        # Only this render has the CA that a chart generates, and the controller gets its key.
        Path(path).write_bytes(orjson.dumps(edits | {"heldBack": edits["heldBack"] | held_back}))
    sys.stdout.buffer.write((keeping_by_default(manifest) if edits["keep"] else manifest).encode())


if __name__ == "__main__":
    main(sys.argv[1])
