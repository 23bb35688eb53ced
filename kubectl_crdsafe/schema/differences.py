"""What differs between two schemas."""

from dataclasses import dataclass
from typing import Any

from kubectl_crdsafe.kube.paths import SchemaPath


@dataclass(frozen=True)
class Difference:
    """One keyword that differs at one place in a schema. None stands for absent."""

    path: SchemaPath
    keyword: str
    old: Any
    new: Any
    # For a field that comes or goes: the side that lacks it stores it all the same, unchecked.
    preserved: bool = False
