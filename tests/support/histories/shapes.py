"""What a history is made of. Each shape prints as a line that says how to build it by hand."""

from dataclasses import dataclass

FIELDS = ("size", "note", "mode")
# The chart's CRDs, and one that a controller makes.
CHART_KINDS = ("Widget", "Gadget")
SCOPES = {"Widget": "Namespaced", "Gadget": "Cluster", "Pot": "Namespaced"}
HOOK_EVENTS = (
    *(f"{when}-{what}" for what in ("install", "upgrade", "rollback", "delete") for when in ("pre", "post")),
    "test",
)


def _words(*words):
    return " ".join(word for word in words if word)


@dataclass(frozen=True)
class Place:
    """Where a manifest is in a chart, and when it is rendered."""

    folder: str = "templates"
    subchart: bool = False
    list_kind: str = ""
    hook_events: tuple = ()
    hook_deletion: str = ""
    guard: str = ""
    resource_policy: str = ""

    def __str__(self):
        return _words(
            f"in {'sub/' if self.subchart else ''}{self.folder}/",
            self.list_kind and f"in a {self.list_kind}",
            self.hook_events and f"as hook {','.join(self.hook_events)}",
            self.hook_deletion and f"deleted on {self.hook_deletion}",
            self.guard and f"if {self.guard}",
            self.resource_policy and f"with policy {self.resource_policy}",
        )


@dataclass(frozen=True)
class VersionShape:
    name: str
    fields: tuple = FIELDS
    # Whether `mode` has a length limit that the users' values break.
    strict: bool = False

    def __str__(self):
        return f"{self.name}({_words(*self.fields, self.strict and 'strict')})"


@dataclass(frozen=True)
class CrdShape:
    kind: str
    # None while the chart leaves it out.
    place: Place | None
    versions: tuple = (VersionShape("v1"),)
    storage: str = "v1"

    def __str__(self):
        return f"CRD {self.kind} {self.place}: {_words(*map(str, self.versions))}, stored at {self.storage}"


@dataclass(frozen=True)
class Holder:
    """An object of the chart that users' objects can depend on: a Namespace, or an owner of some kind."""

    kind: str
    place: Place = Place()

    def __str__(self):
        return f"{self.kind} {self.place}"


@dataclass(frozen=True)
class ChartShape:
    crds: tuple
    holders: tuple = ()
    # "manifest" for a template that the server refuses, or the events of a hook that it refuses.
    fails: str = ""

    def lines(self):
        shipped = [crd for crd in self.crds if crd.place]
        return [*map(str, (*shipped, *self.holders)), *([f"fails at {self.fails}"] if self.fails else [])]


@dataclass(frozen=True)
class Move:
    """One Helm command. Flags have their Helm 3 names, and GROUP in one stands for the API group."""

    verb: str
    chart: ChartShape | None = None
    flags: tuple = ()
    # Run by plain Helm, before users have any objects.
    plain: bool = False
    # Whether to take the printed way on, should it block.
    insists: bool = False


@dataclass(frozen=True)
class Belonging:
    """A user's object, made as soon as its kind and whatever it depends on are there."""

    kind: str
    # The holder that contains or owns it, or "user" for the user's own Widget. A Pot's CRD is what is owned.
    depends_on: str = ""

    @property
    def name(self):
        return f"{self.kind}-of-{self.depends_on or 'nobody'}".lower()


@dataclass(frozen=True)
class History:
    seed: int
    helm: str
    # The CRDs that users apply by hand if the set-up leaves them missing.
    first_crds: tuple
    belongings: tuple
    moves: tuple
