"""A Helm post-renderer that gives templated CRDs other versions, from a JSON file of them by CRD name."""

import sys
from pathlib import Path

import orjson

from kubectl_crdsafe.codec.stored_manifest import with_versions


def main(path: str) -> None:
    versions = orjson.loads(Path(path).read_bytes())
    sys.stdout.buffer.write(with_versions(sys.stdin.buffer.read().decode(), versions).encode())


if __name__ == "__main__":
    main(sys.argv[1])
