"""Four times the items take about four times the work, which is counted in calls and not timed."""

import cProfile
from itertools import product

import pytest

from kubectl_crdsafe.clients.jq_program import JqProgram
from kubectl_crdsafe.core.losses import Announcements, ValueCount
from kubectl_crdsafe.crds.replacements import Replacements
from kubectl_crdsafe.crds.rewriter import Rewriter
from kubectl_crdsafe.features.restore.recovery import Recovery
from kubectl_crdsafe.features.restore.saved import SavedKind
from kubectl_crdsafe.kube.added_values import with_both, without_additions
from kubectl_crdsafe.kube.backup import BackupFile, Holds, ObjectChange, Why
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.values import lists_still_short, reverted
from kubectl_crdsafe.schema.round_trip import RoundTrip
from tests.support.builders import STRING, crd, obj, widget

FEW, MANY = 16, 64
ANY = {"x-kubernetes-preserve-unknown-fields": True}


def schema(field):
    item = obj(name=STRING, host=ANY, **{field: STRING})
    by_key = {"type": "object", "additionalProperties": item}
    return Crd(crd(spec=obj(rules={"type": "array", "items": item}, byKey=by_key)))


OLD, NEW = schema("note"), schema("remark")
# What tells an item from the others.
ITEMS = {
    "named": lambda n: {"name": f"n{n}", "host": "h"},
    "unnamed": lambda n: {"host": f"h{n}"},
    "twins": lambda n: {"host": f"h{n // 2}"},
    "alike": lambda _: {"host": "h"},
    "nested": lambda n: {"host": [{"ports": [80, n]}]},
    "flags": lambda n: {"host": {f"f{bit}": bool(n >> bit & 1) for bit in range(6)}},
}
EDITS = {
    "kept": lambda items: items,
    "gained": lambda items: [{"host": "new"}, *items],
    "lost": lambda items: items[1::2],
    "reordered": lambda items: items[::-1],
    "added to": lambda items: [item | {"more": 1} for item in items[::-1]],
    "edited": lambda items: [item | {"host": f"other{n}"} for n, item in enumerate(items)],
}


def holding(items, as_map=False):
    spec = {"byKey": {f"k{n}": item for n, item in enumerate(items)}} if as_map else {"rules": items}
    return widget(spec=spec, uid="u", generation=1, resourceVersion="1")


def with_field(field, items):
    return [item | {field: f"note{n}"} for n, item in enumerate(items)]


def restore(saved, _, live):
    kind = SavedKind(BackupFile("", Holds.ALL_OBJECTS, OLD.resource("v1"), 1, ""), OLD, (NEW,))
    return Recovery(kind).recover(saved, live)


def undo(saved, rewritten, live):
    undone = reverted(live, saved, rewritten), reverted(rewritten, saved, live)
    return undone, list(lists_still_short(undone[0], saved, live))


def count(saved, rewritten, live):
    nothing = Announcements([], "")
    for converts, changes in product((False, True), ([], [ObjectChange(Why.PROMISED, saved, rewritten)])):
        ValueCount("v1", OLD, [NEW, OLD, NEW], nothing, nothing, converts=converts).compare(
            saved, live, changes
        )


def compare(saved, _, live):
    return RoundTrip(OLD, "v1").losses(saved, live)


def growth(work_of):
    def calls(size):
        work, *arguments = work_of(size)
        with cProfile.Profile() as profile:
            work(*arguments)
        return sum(entry.callcount for entry in profile.getstats())

    return calls(MANY) / calls(FEW) / (MANY / FEW)


@pytest.mark.parametrize("work", [restore, undo, count, compare])
@pytest.mark.parametrize("kind", ITEMS)
def test_a_long_list(work, kind):
    for name, edit in EDITS.items():

        def work_of(size, edit=edit):
            bare = list(map(ITEMS[kind], range(size)))
            return work, *map(holding, (with_field("note", bare), with_field("remark", bare), edit(bare)))

        assert growth(work_of) < 1.3, name


@pytest.mark.parametrize("work", [restore, undo, count, compare])
def test_a_big_map(work):
    def work_of(size):
        bare = list(map(ITEMS["unnamed"], range(size)))
        states = with_field("note", bare), with_field("remark", bare), bare
        return work, *(holding(items, as_map=True) for items in states)

    assert growth(work_of) < 1.3


@pytest.mark.parametrize("as_map", [False, True])
@pytest.mark.parametrize(
    "program", [".remark = .note | del(.note)", ".remark = (.note | ascii_upcase) | del(.note)", "del(.note)"]
)
def test_a_rewrite_of_every_item(program, as_map):
    jq = JqProgram([f".spec[][] |= ({program})"], OLD.name)

    def rewrite(live):
        found = Rewriter(jq, OLD, NEW, 34, Replacements(OLD)).of_live(live)
        assert not found.fault
        assert without_additions(with_both(live, found.manifest, live)) == live

    def work_of(size):
        return rewrite, holding(with_field("note", map(ITEMS["unnamed"], range(size))), as_map)

    assert growth(work_of) < 1.3


def test_a_rewrite_that_drops_what_each_item_holds_twice():
    jq = JqProgram(["del(.spec.rules[].note)"], OLD.name)

    def rewrite(size):
        live = holding([{"host": f"h{n}", "note": f"h{n}"} for n in range(size)])
        assert len(Rewriter(jq, OLD, NEW, 34, Replacements(OLD)).of_live(live).dropped) == size

    assert growth(lambda size: (rewrite, size)) < 1.3
