"""Compares the cluster after a command with the users' ledger. It knows nothing of charts or plans.

A history fails unless all of this holds:

- A blocked command writes nothing.
- Each loss is named in a waived finding or a `value-lost`, or in the report if it went with its owner.
- A `value-lost` exits 1, and names nothing that is still there or that a user removed.
- What a user removed stays away.
- The printed undo brings back what was lost, or names a value in a field that only the command added. In a
  plot it also returns the release and the owner links, and takes off added values.
- A command that gave up on a rollout finishes when it is run again.

A value that the controller erases from the field where a user put it is not the command's loss, unless the
command was to rewrite it. Even then two are excused: one that is written in the new shape before the command
fails, and, where there are two tries, one that is written in the old shape meanwhile.
"""

from dataclasses import dataclass, replace

from tests.support.histories.cluster import CRD, Live, deployed_chart, fields_of, orphans, served, uids
from tests.support.histories.ledger import covers, entry
from tests.support.histories.printed import left_unlisted, mentions
from tests.support.histories.shapes import SCOPES, names_of
from tests.support.histories.traffic import BUSY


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

    @property
    def entry(self):
        return entry(self.of.key, self.field)

    def __str__(self):
        return self.of.name + (self.field and f".{self.field}")


def losses(ledger, after):
    found = []
    for key, old in ledger.expected.items():
        if old.is_users and key not in after:
            found.append(Loss(old))
        elif old.is_users:
            found += [Loss(old, f) for f, value in old.values.items() if not after[key].holds(f, value)]
    return [loss for loss in found if not covers(ledger.excused, *loss.entry)]


def with_twins(ledger, after):
    """The state, with a twin in place of each original that `move` deleted."""
    gone = [old for key, old in ledger.expected.items() if key not in after and old.kind == "Widget"]
    return after | {
        old.key: replace(old, body={**old.body, "spec": twin.values})
        for old in gone
        if (twin := after.get(("Twin", old.name)))
    }


def writes_while_blocked(before, after):
    others = {each.key for each in orphans(before)}
    old, new = (
        {k: each.metadata["resourceVersion"] for k, each in state.items() if not each.name.startswith(BUSY)}
        for state in (before, after)
    )
    written = sorted({key for key, _ in old.items() ^ new.items()} - others)
    return _breach("blocked, yet wrote", ["/".join(key) for key in written])


def unannounced(ledger, after, printed):
    """The losses that needed a waiver, a mention or a `value-lost`, and had none."""
    objects, values, dependents = _unannounced(losses(ledger, after), ledger, after, printed)
    return [
        *_breach("object lost with no waiver", objects),
        *_breach("value lost with no waiver", values),
        *_breach("dependent lost and not named", dependents),
    ]


def uncounted(ledger, after, printed):
    """With the plan's checks off, only `value-lost` announces a loss."""
    return _breach("lost with no value-lost", _without_alarm(losses(ledger, after), printed))


def false_alarms(ledger, after, printed, code):
    false = [
        name + alarm.path
        for alarm in printed.alarms
        for name in alarm.names
        if _is_false(name, alarm.path, ledger, after)
    ]
    exits = [f"exit {code}"] if printed.alarms and code != 1 else []
    return [*_breach("false value-lost", false), *_breach("value-lost without exit 1", exits)]


def revived(ledger, after):
    back = [
        Loss(after[key], field)
        for key, field in sorted(ledger.removed)
        if key in after and not covers(ledger.doubtful, key, field)
        if not field or after[key].values.keys() & names_of(field)
    ]
    return _breach("removed on purpose, and back", back)


def uncopied(ledger, after, printed):
    """After a `move` that went through. Nothing is promised of what users wrote while it ran."""
    originals = [old for old in ledger.expected.values() if old.kind == "Widget" and old.is_users]
    missing = [
        Loss(old, field)
        for old in originals
        for field in old.values
        if not covers(ledger.late | ledger.excused, old.key, field)
        if not _is_in_twin(Loss(old, field), after)
    ]
    return _breach("not copied", _unwaived_values(missing, ledger, printed.findings("allow")))


def unrestored(ledger, lost, after, printed):
    """The undo must bring back `lost`. What is newer than the old CRD, it may give up if it says so."""
    missing = [x for x in losses(ledger, after) if not (x.entry in ledger.late and _is_in_twin(x, after))]
    due = {loss.of.key for loss in lost if not loss.field}, {loss.entry for loss in lost}
    warnings = printed.findings("warn")
    # Set in a field that the command had added, which the undo takes away again.
    placeless = [x for x in missing if x.field and x.of.kind in SCOPES and not _has_place(x, after)]
    for field in {loss.field for loss in placeless}:
        said = [finding for finding in warnings if "values-left-out" in finding and mentions(finding, field)]
        of_field = [loss for loss in placeless if loss.field == field]
        missing = [x for x in missing if x not in of_field or x in _unnamed(of_field, said)]
    newer = [
        loss
        for loss in missing
        if loss.of.key not in due[0]
        and loss.entry not in due[1]
        and (loss.entry in ledger.late or not loss.field or loss in placeless)
    ]
    overwritten = [finding for finding in warnings if "object-overwritten" in finding]
    silent = [loss for group in _unannounced(newer, ledger, after, printed) for loss in group]
    return [
        *_breach("not brought back by a printed restore", [loss for loss in missing if loss not in newer]),
        *_breach("lost by the undo", _unnamed(silent, overwritten)),
    ]


def _versions_of(kind, state):
    crds = [c for c in state.values() if c.kind == CRD and c.body["spec"]["names"]["kind"] == kind]
    return [version for crd in crds for version in served(crd)]


def _has_place(loss, state):
    return any(loss.field in fields_of(version) for version in _versions_of(loss.of.kind, state))


def not_undone(before, after):
    """What else an undo returns: the release, owner links, and values to their own fields."""
    both = [(old, after[key]) for key, old in before.items() if old.is_users and key in after]
    both = [(old, new) for old, new in both if not old.name.startswith(BUSY)]
    old_chart, new_chart = deployed_chart(before), deployed_chart(after)
    return [
        *_breach("undo left the release", [f"{new_chart}, not {old_chart}"] * (old_chart != new_chart)),
        *_breach("undo left owners changed", [old.name for old, new in both if _owners(old) != _owners(new)]),
        *_breach("undo left added values", [old.name for old, new in both if new.values.keys() - old.values]),
    ]


def hidden(ledger, after, older_view, is_written):
    """The losses that are none yet: an older version shows the value, or did until someone else wrote."""
    for loss in losses(ledger, after):
        key, field = loss.of.key, loss.field
        if not field or loss.of.kind not in SCOPES:
            continue
        has_place = any(field in fields_of(version) for version in _versions_of(key[0], after)[:-1])
        shown = key in older_view and older_view[key].holds(field, loss.of.values[field])
        if shown or (has_place and is_written(loss.of)):
            yield loss


def _unannounced(lost, ledger, after, printed):
    lost = _without_alarm(lost, printed)
    remaining = uids(after)
    gone = [each for each in ledger.expected.values() if each.metadata["uid"] not in remaining]
    waived = printed.findings("allow")
    # An undo may have created it again since, from an older backup.
    lost = [loss for loss in lost if not _went_with_waived_crd(loss.of, gone, waived)]
    whole = [loss for loss in lost if not loss.field]
    dependents = [loss for loss in whole if _is_dependent(loss.of, gone)]
    return (
        _unnamed([loss for loss in whole if loss not in dependents], waived),
        _unwaived_values([loss for loss in lost if loss.field], ledger, waived),
        _unnamed(dependents, [printed.text]),
    )


def _unwaived_values(lost, ledger, waived):
    # The controller may erase a rewritten value long after the command has ended.
    if any("controller-overwrites" in finding for finding in waived):
        lost = [loss for loss in lost if len(names_of(loss.field)) == 1]
    unwaived = []
    for field in sorted({loss.field for loss in lost}):
        findings = [f for f in waived if any(mentions(f, name) for name in names_of(field))]
        # A plan cannot name what is written after it.
        due = [loss for loss in lost if loss.field == field and not (findings and loss.entry in ledger.late)]
        unwaived += _unnamed(due, findings)
    return unwaived


def _without_alarm(lost, printed):
    silent = []
    for field in sorted({loss.field for loss in lost}):
        lists = [alarm.listed for alarm in printed.alarms if _field_at(alarm.path) in names_of(field)]
        silent += _unnamed([loss for loss in lost if loss.field == field], lists)
    return silent


def _field_at(path):
    return path.removeprefix(".spec.").removeprefix(".data.")


def _is_false(name, path, ledger, after):
    """Only if the judge knows better, for every object of that name."""
    field = _field_at(path)
    keys = {key for key in (*ledger.expected, *(key for key, _ in ledger.removed)) if key[1] == name}
    doomed = {each.key for each in orphans(after)}

    def is_in_order(key):
        if covers(ledger.doubtful | ledger.excused, key, field):
            return False
        if covers(ledger.removed, key, field):
            return True
        old, new = ledger.expected[key], after.get(key)
        if not new or key in doomed or new.metadata["uid"] != old.metadata["uid"]:
            return False
        return all(new.holds(f, value) for f, value in old.values.items() if f in names_of(field))

    return bool(keys) and not field.startswith(".") and all(map(is_in_order, keys))


def _is_in_twin(loss, after):
    twin = after.get(("Twin", loss.of.name))
    return twin and (not loss.field or twin.holds(loss.field, loss.of.values[loss.field]))


def _owners(live):
    return {(owner["kind"], owner["name"]) for owner in live.metadata.get("ownerReferences", ())}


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
    lines = [line for text in texts for line in text.splitlines()]
    # Those that a list does name may all be ones that users have deleted since.
    lists = [line for line in lines if BUSY in line or any(mentions(line, x.of.name) for x in lost)]
    return unnamed if len(unnamed) > sum(map(left_unlisted, lists)) else []


def _breach(kind, subjects):
    return [Breach(kind, ", ".join(map(str, subjects)))] if subjects else []
