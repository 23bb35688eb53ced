"""A check that an object does not pass."""

from typing import NamedTuple

from kubectl_crdsafe.kube.paths import ObjectPath, SchemaPath


class Failure(NamedTuple):
    path: ObjectPath
    schema_path: SchemaPath
    keyword: str
    # The text of a CEL rule, or of a pattern that cannot be compiled.
    rule: str = ""
    # Why the check could not be evaluated. Empty if it was, and failed.
    doubt: str = ""
    # The CEL rule ended in an error.
    erred: bool = False
