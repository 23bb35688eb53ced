"""A Helm post-renderer that saves the render to a file and hands Helm a placeholder.

Helm refuses even a dry run that holds an object whose CRD is missing. It never sees one this way.
"""

import sys
from pathlib import Path

_PLACEHOLDER = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: crdsafe-dry-run-placeholder\n"


def main(path: str) -> None:
    with Path(path).open("ab") as capture:
        capture.write(b"\n---\n" + sys.stdin.buffer.read())
    sys.stdout.write(_PLACEHOLDER)


if __name__ == "__main__":
    main(sys.argv[1])
