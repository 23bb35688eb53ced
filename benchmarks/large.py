"""Cases with very many CRDs, or very large objects."""

from benchmarks.measure import Row, command, in_turn
from kubectl_crdsafe.codec.yaml_dump import dump_documents
from tests.support.builders import INTEGER, STRING, crd, obj
from tests.support.plane import CRDS
from tests.support.stored import Objects


def offline(sh, _corpus, runs):
    def diff(count):
        old, new = sh.home / f"old-{count}.yaml", sh.home / f"new-{count}.yaml"
        for path, spec in (old, obj(size=INTEGER)), (new, obj(size=INTEGER, note=STRING)):
            path.write_text(dump_documents([crd(spec=spec, kind=f"Kind{number}") for number in range(count)]))
        return command("kubectl", "crdsafe", "diff", "-f", new, "--from", old)

    many, few = in_turn(sh, runs, diff(2000), diff(200))
    yield Row("Offline `diff`, 2,000 CRDs, in CPU time", "itself at 200", many.cpu, few.cpu, 10)


def large_objects(sh, _corpus, runs):
    sh.plane.api("POST", CRDS, crd(spec=obj(note=STRING)))
    new = sh.home / "new.yaml"
    new.write_text(dump_documents([crd(spec=obj(note={**STRING, "minLength": 1}))]))
    for number in range(300):
        Objects(sh.plane, "example.com").apply(f"w{number}", {"note": "x" * 1_000_000})

    def delete_them():
        sh.plane.request("DELETE", "/apis/example.com/v1/namespaces/default/widgets")

    for words, prepare in (
        (("diff", "-f", new), lambda: None),
        (("backup", "widgets.example.com"), lambda: None),
        (("restore", "latest", "--yes"), delete_them),
    ):
        (cost,) = in_turn(sh, min(runs, 3), command("kubectl", "crdsafe", *words), prepare=prepare)
        yield Row(f"`{words[0]}`, 300 objects of 1 MB", "200 MB", cost.megabytes, 200, 1, "MB")
