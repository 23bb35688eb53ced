"""Compares the cluster before and after a command. It knows nothing of charts, or of what was planned."""

from dataclasses import dataclass

from tests.support.histories.cluster import CRD, Live, uids
from tests.support.histories.printed import left_unlisted, mentions
from tests.support.histories.shapes import SCOPES


@dataclass(frozen=True)
class Breach:
    """A way in which a command broke the promise."""

    kind: str
    detail: str

    def __str__(self):
        return f"{self.kind}: {self.detail}"


@dataclass(frozen=True)
class Loss:
    of: Live
    # Empty where the whole object is gone.
    field: str = ""

    def __str__(self):
        return self.of.name + (self.field and f".{self.field}")


def losses(before, after):
    found = []
    for key, old in before.items():
        if old.is_users and key not in after:
            found.append(Loss(old))
        elif old.is_users:
            found += [Loss(old, f) for f, value in old.values.items() if after[key].values.get(f) != value]
    return found


def writes_while_blocked(before, after):
    old, new = ({key: each.metadata["resourceVersion"] for key, each in s.items()} for s in (before, after))
    written = sorted({key for key, _ in old.items() ^ new.items()})
    return _breach("blocked, yet wrote", ["/".join(key) for key in written])


def unannounced(before, after, printed):
    """The losses that needed a waiver or a mention, and had none."""
    lost = losses(before, after)
    remaining = uids(after)
    gone = [each for each in before.values() if each.metadata["uid"] not in remaining]
    waived = printed.findings("allow")
    dependents = [loss for loss in lost if not loss.field and _is_dependent(loss.of, gone)]
    objects = [loss for loss in lost if not loss.field and loss not in dependents]
    values = [loss for loss in lost if loss.field]
    unwaived_values = [
        loss
        for field in sorted({loss.field for loss in values})
        for loss in _unnamed(
            [loss for loss in values if loss.field == field], [f for f in waived if mentions(f, field)]
        )
    ]
    objects = [loss for loss in objects if not _went_with_waived_crd(loss.of, gone, waived)]
    dependents = [loss for loss in dependents if not _went_with_waived_crd(loss.of, gone, waived)]
    return [
        *_breach("object lost with no waiver", _unnamed(objects, waived)),
        *_breach("value lost with no waiver", unwaived_values),
        *_breach("dependent lost and not named", _unnamed(dependents, [printed.text])),
    ]


def unrestored(before, after):
    return _breach("not brought back by a printed restore", losses(before, after))


def _is_dependent(lost, gone):
    """Whether it went with its owner or its namespace. The latter does not excuse a custom resource."""
    if lost.owners & {each.metadata["uid"] for each in gone}:
        return True
    namespaces = [each.name for each in gone if each.kind == "Namespace"]
    return lost.kind not in SCOPES and lost.metadata.get("namespace") in namespaces


def _went_with_waived_crd(lost, gone, waived):
    """To accept that a CRD is deleted is to accept it for all its objects."""
    crds = [
        each.name for each in gone if each.kind == CRD and each.body["spec"]["names"]["kind"] == lost.kind
    ]
    deletions = [finding for finding in waived if "delet" in finding]
    return any(mentions(finding, crd) for crd in crds for finding in deletions)


def _unnamed(lost, texts):
    """A list that ends in "and 2 more" stands for two objects that it does not name."""
    unnamed = [loss for loss in lost if not any(mentions(text, loss.of.name) for text in texts)]
    lists = [
        line for text in texts for line in text.splitlines() if any(mentions(line, x.of.name) for x in lost)
    ]
    return unnamed if len(unnamed) > sum(map(left_unlisted, lists)) else []


def _breach(kind, subjects):
    return [Breach(kind, ", ".join(map(str, subjects)))] if subjects else []
