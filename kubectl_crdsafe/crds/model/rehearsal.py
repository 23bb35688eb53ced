"""What rehearsing a migration's rewrites showed. It holds counts and names, never the objects."""

from collections import defaultdict
from dataclasses import dataclass, field

from kubectl_crdsafe.crds.model.evidence import Tally
from kubectl_crdsafe.kube.paths import SchemaPath
from kubectl_crdsafe.schema.hits import Undecided


@dataclass
class Rehearsal:
    # The objects that the storage version's schema refuses, by the place and keyword of the check.
    invalid: defaultdict[tuple[SchemaPath, str], Tally] = field(default_factory=lambda: defaultdict(Tally))
    # Those that the server refuses for another reason, by its words.
    denied: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    undecided: defaultdict[Undecided, Tally] = field(default_factory=lambda: defaultdict(Tally))
    # Why the rehearsal is incomplete.
    gaps: set[str] = field(default_factory=set)
