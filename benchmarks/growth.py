"""Cases where the cost could grow faster than the work. They compare CPU time."""

import shutil
from dataclasses import replace
from datetime import timedelta

from benchmarks.measure import Row, command, in_turn
from kubectl_crdsafe.clients.backups.store import read_listing
from kubectl_crdsafe.clients.backups.writer import amend
from kubectl_crdsafe.codec.yaml_dump import dump_documents
from tests.support.builders import STRING, crd, obj
from tests.support.plane import CRDS
from tests.support.stored import Objects

BACKUPS = 2500


def prune(sh, _corpus, runs):
    root, pattern = sh.home / "backups", sh.home / "pattern"
    sh.plane.api("POST", CRDS, crd())
    Objects(sh.plane, "example.com").apply("one")
    sh.crdsafe("backup", "widgets.example.com", "--backup-dir", pattern)
    (real,) = read_listing(pattern).backups

    def fill():
        for minutes in range(BACKUPS):
            created = real.created - timedelta(minutes=minutes)
            if not (folder := root / f"{created:%Y%m%d-%H%M%S}-abcdef").exists():
                shutil.copytree(real.folder, folder)
                amend(replace(real, folder=folder, created=created), (), (), real.attempt)

    backup = ("kubectl", "crdsafe", "backup", "--backup-dir", root)
    pruning = (*backup, "--prune", "--keep", "10")
    commands = command(*backup, "--list"), command(*pruning, "--dry-run"), command(*pruning, "--yes")
    listed, rehearsed, pruned = in_turn(sh, runs, *commands, prepare=fill)
    assert len(read_listing(root).backups) == 10
    for flag, cost in (" --dry-run", rehearsed), ("", pruned):
        work = f"`backup --prune{flag}`, {BACKUPS:,} backups, in CPU time"
        yield Row(work, "`backup --list`", cost.cpu, listed.cpu, 3)


def long_list(sh, _corpus, runs):
    def restore(count):
        group, root = f"n{count}.example.com", sh.home / f"backups-{count}"
        old, new = (
            crd(group, obj(rules={"type": "array", "items": obj(host=STRING, **more)}))
            for more in ({"note": STRING}, {})
        )
        (path := sh.home / "new.yaml").write_text(dump_documents([new]))
        sh.plane.api("POST", CRDS, old)
        widgets, rules = Objects(sh.plane, group), [{"host": f"h{n}", "note": f"n{n}"} for n in range(count)]

        def lose_the_notes():
            widgets.apply("long", {"rules": rules})
            sh.crdsafe("apply", "-f", path, "--yes", "--allow", "field-removed", "--backup-dir", root)
            widgets.apply("long", {"rules": [{"host": "new"}, *({"host": rule["host"]} for rule in rules)]})

        words = ("kubectl", "crdsafe", "restore", "latest", "--yes", "--backup-dir", root)
        (cost,) = in_turn(sh, runs, command(*words), prepare=lose_the_notes)
        assert widgets.in_etcd()["long"]["spec"]["rules"] == [{"host": "new"}, *rules]
        return cost.cpu

    few, some, many = map(restore, (200, 2000, 20_000))
    yield Row("`restore` of a list of 2,000 items, in CPU time", "itself at 200", some, few, 5)
    yield Row("`restore` of a list of 20,000 items, in CPU time", "itself at 2,000", many, some, 5)
