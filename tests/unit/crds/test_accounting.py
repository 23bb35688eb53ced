"""What a `--rewrite` drops, and what it does with a value that equals the old default."""

import json

import pytest

import kubectl_crdsafe as crdsafe
from kubectl_crdsafe.clients.jq_program import JqProgram
from kubectl_crdsafe.crds.accounting import Intent
from kubectl_crdsafe.crds.replacements import Replacements
from kubectl_crdsafe.crds.rewriter import Rewriter
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import format_path
from tests.support.builders import INTEGER, STRING, crd, obj, widget

NAME = "widgets.example.com"
ANY = {"x-kubernetes-preserve-unknown-fields": True}
OLD = obj(old=ANY, spare=ANY, size=INTEGER, rules={"type": "array", "items": obj(who=STRING, was=ANY)})
NEW = obj(new=ANY, size=INTEGER, rules={"type": "array", "items": obj(who=STRING, now=ANY)})
MOVE = ".spec.new = .spec.old | del(.spec.old)"
RULES = {"rules": [{"who": "a", "was": 1}, {"who": "b", "was": False}, {"who": "c"}]}


class Counting(JqProgram):
    runs = 0

    def __call__(self, manifest):
        self.runs += 1
        return super().__call__(manifest)


def rewriter(program, old=OLD, new=NEW):
    return Rewriter(
        JqProgram([program], NAME), Crd(crd(spec=old)), Crd(crd(spec=new)), 34, Replacements(Crd(crd()))
    )


def drops(found):
    assert not found.fault
    return {format_path(drop.hit.path): drop.intent for drop in found.dropped}


@pytest.mark.parametrize(
    ("program", "spec"),
    [
        *((MOVE, {"old": value}) for value in (80, False, "", {}, [], {"a": None, "b": [1, 1]})),
        (MOVE, {"old": 80, "new": 80}),
        (".spec.new //= .spec.old | del(.spec.old)", {"old": 80, "new": 80}),
        (".spec.new = .spec.old | .spec.old = null", {"old": 80}),
        ('.spec.new = "\\(.spec.old)s" | del(.spec.old)', {"old": 30}),
        (".spec.new = (.spec.old | not) | del(.spec.old)", {"old": True}),
        (".spec.new = (.spec.old | fromdate) | del(.spec.old)", {"old": "2020-09-09T00:00:00Z"}),
        ('.spec.new = {"Fast": 1}[.spec.old] | del(.spec.old)', {"old": "Fast"}),
        (".spec.new = (.spec.old | from_entries) | del(.spec.old)", {"old": [{"name": "a", "value": 1}]}),
        (".metadata.labels.a = .spec.old | del(.spec.old)", {"old": "x"}),
        (".spec.rules[] |= (.now = .was | del(.was))", RULES),
        ('.spec.new = (.spec.old | map_values(. == "true")) | del(.spec.old)', {"old": {"a": "false"}}),
        ('.spec.new = (.spec.old == "False") | del(.spec.old)', {"old": "True"}),
    ],
)
def test_a_value_may_be_carried_in_any_form(program, spec):
    assert drops(rewriter(program).of_live(widget(spec=spec))) == {}


@pytest.mark.parametrize(
    ("program", "spec"),
    [
        (".spec.new = .spec.odl | del(.spec.old)", {"old": 80}),
        (".spec.new = .spec.size | del(.spec.old)", {"old": 80}),
        (".spec.new.port = .spec.odl? | del(.spec.old)", {"old": 80}),
        (".spec.new = [.spec.odl] | del(.spec.old)", {"old": 80}),
        (".spec.new = (.spec.old // null) | del(.spec.old)", {"old": False}),
        (".spec.new = .spec.old | .spec.old = null | .spec.spare = null", {"old": 80, "spare": 1}),
        (".spec.rules[] |= (.now = .wsa | del(.was))", RULES),
        (MOVE, {"new": 80, "spare": 1}),
    ],
)
def test_a_null_in_place_of_a_value_is_a_fault(program, spec):
    assert rewriter(program).of_live(widget(spec=spec)).fault.endswith("with null")


@pytest.mark.parametrize(
    ("program", "spec", "path"),
    [
        ("if .spec.odl then .spec.new = .spec.odl end | del(.spec.old)", {"old": 80}, ".spec.old"),
        ('if .spec | has("odl") then .spec.new = 1 end | del(.spec.old)', {"old": 80}, ".spec.old"),
        ("if .old then .spec.new = .old end | del(.spec.old)", {"old": 80}, ".spec.old"),
        ('.spec.new = (.spec["odl"] // true) | del(.spec.old)', {"old": True}, ".spec.old"),
        (".spec.new //= .spec.old | del(.spec.old)", {"old": 80, "new": 9}, ".spec.old"),
        (".spec.new = .spec.old.a | del(.spec.old)", {"old": {"a": 1, "b": 1}}, ".spec.old.b"),
        (".spec = {new: .spec.old}", {"old": 80, "size": 1}, ".spec.size"),
        (".spec.rules[] |= (if .was then .now = .was end | del(.was))", RULES, ".spec.rules[1].was"),
    ],
)
def test_a_value_that_was_to_be_carried_and_is_absent(program, spec, path):
    assert drops(rewriter(program).of_live(widget(spec=spec))) == {path: Intent.DOUBTFUL}


@pytest.mark.parametrize(
    ("program", "spec", "paths"),
    [
        ("del(.spec.old)", {"old": {"a": 1, "b": [2]}}, [".spec.old"]),
        ("if .spec.old == 1 then del(.spec.old) end", {"old": 1}, [".spec.old"]),
        (f"{MOVE} | del(.spec.spare)", {"old": 8443, "spare": 8443}, [".spec.spare"]),
        ("del(.spec.old) | .spec.new = true", {"old": True}, [".spec.old"]),
        (".spec.rules[] |= del(.was)", RULES, [".spec.rules[0].was", ".spec.rules[1].was"]),
        (MOVE, {"old": 80, "new": 9}, [".spec.new"]),
    ],
)
def test_a_deliberate_drop_is_named(program, spec, paths):
    assert drops(rewriter(program).of_live(widget(spec=spec))) == dict.fromkeys(paths, Intent.STATED)


@pytest.mark.parametrize("size", [3, 20])
@pytest.mark.parametrize(
    ("change", "paths"),
    [
        ("keys", {".spec.old"}),
        ('with_entries(select(.value != "")) | keys', {".spec.old"}),
        ('map_values("x")', {".spec.old"}),
        ("to_entries | .[1:]", {".spec.old.k0"}),
        ("to_entries", set()),
        ("map_values(ascii_upcase)", set()),
    ],
)
@pytest.mark.parametrize(
    "entries", [{"additionalProperties": STRING}, {"x-kubernetes-preserve-unknown-fields": True}]
)
def test_a_map_value_is_not_carried_by_its_key(change, paths, size, entries):
    old = obj(old={"type": "object", **entries})
    spec = {"old": {f"k{number}": f"v{number}" for number in range(size)}}

    found = rewriter(f".spec.new = (.spec.old | {change}) | del(.spec.old)", old).of_live(widget(spec=spec))

    assert set(drops(found)) == paths


@pytest.mark.parametrize(
    ("field", "change", "is_lost"),
    [
        (STRING, "if .spec.old then .spec.new = .spec.size end", True),
        (STRING, '.spec.new = (.spec | has("old"))', True),
        (STRING, "if .spec.old then .spec.new = (.spec.old | ascii_upcase) end", False),
        (STRING | {"enum": ["fast", "slow"]}, "if .spec.old then .spec.new = true end", True),
        (STRING | {"enum": ["fast"]}, "if .spec.old then .spec.new = true end", False),
    ],
)
def test_a_value_is_not_carried_by_a_test_that_it_is_there(field, change, is_lost):
    program = rewriter(f"{change} | del(.spec.old)", obj(old=field, size=INTEGER))

    found = program.of_live(widget(spec={"old": "fast", "size": 1}))

    assert drops(found) == ({".spec.old": Intent.DOUBTFUL} if is_lost else {})


def test_a_number_is_not_carried_by_a_test_for_zero():
    found = rewriter(".spec.new = (.spec.old != 0) | del(.spec.old)").of_live(widget(spec={"old": 8080}))

    assert drops(found) == {".spec.old": Intent.DOUBTFUL}


PORTS = {"http": {"port": 80}, "http-admin": {"port": 9000}, "port": {"port": 1}}


@pytest.mark.parametrize(
    ("change", "keys"),
    [
        ("[.[]]", set(PORTS)),
        ("[.[keys[]]]", set(PORTS)),
        ("map(.port + 1)", set(PORTS)),
        ("to_entries | map(.value + if .value.port > 1 then {name: .key} else {} end)", {"port"}),
        (".", set()),
        ("to_entries | map({name: .key} + .value)", set()),
        ("with_entries(.key |= ascii_upcase)", set()),
        ("with_entries(.key |= @base64)", set()),
        ("tojson", set()),
        ('[.http, .["http-admin"], .port]', set()),
    ],
)
@pytest.mark.parametrize("entries", [{"additionalProperties": obj(port=INTEGER)}, ANY])
def test_a_map_key_is_not_carried_by_its_value(change, keys, entries):
    old = obj(old={"type": "object", **entries})

    found = rewriter(f".spec.new = (.spec.old | {change}) | del(.spec.old)", old).of_live(
        widget(spec={"old": PORTS})
    )

    assert drops(found) == {f".spec.old.{key}": Intent.KEYLESS for key in keys}


@pytest.mark.parametrize(
    ("old", "spec"),
    [
        (obj(low=INTEGER, high=INTEGER), {"old": {"low": 1, "high": 2}}),
        (ANY, {"old": {"web": {"name": "web"}}}),
        (ANY, {"old": {"8080": {"port": 8080}}}),
    ],
)
def test_no_key_is_lost_that_the_schema_declares_or_that_its_entry_repeats(old, spec):
    found = rewriter(".spec.new = [.spec.old[]] | del(.spec.old)", obj(old=old)).of_live(widget(spec=spec))

    assert drops(found) == {}


@pytest.mark.parametrize(
    ("change", "old", "keys"),
    [
        ("{seconds: (.timeout // 30)}", {"timeout": 30}, []),
        ("{enabled: (.disabled | not)}", {"disabled": False}, []),
        ('{verbose: (.["a/debug"] == "true")}', {"a/debug": "false"}, []),
        ('{image: (.image.name // "nginx")}', {"image": {"name": "nginx"}}, []),
        ("map(.port // 8080)", [{"port": 8080}, {"port": 9000}], []),
        ("map(.port // 8080)", {"port": {"port": 8080}, "web": {"port": 8080}}, ["port", "web"]),
    ],
)
def test_a_key_is_read_though_its_value_equals_the_fallback(change, old, keys):
    found = rewriter(f".spec.new = (.spec.old | {change}) | del(.spec.old)").of_live(
        widget(spec={"old": old})
    )

    assert drops(found) == {f".spec.old.{key}": Intent.KEYLESS for key in keys}


@pytest.mark.parametrize(
    ("change", "entry", "keys"),
    [
        ("[.[]]", lambda n: n, [str(n) for n in range(1000, 1300)]),
        ("to_entries | map({name: .key, to: .value.port})", lambda n: {"port": n}, []),
        ("to_entries | map(.key |= tonumber)", lambda n: n, []),
        ("with_entries(.key |= @base64)", lambda n: n, []),
        ("to_entries | map(if .value == 5123 then .value else .key |= @base64 end)", lambda n: n, ["1123"]),
    ],
)
def test_the_keys_of_a_big_map_take_few_runs(change, entry, keys):
    program = Counting([f".spec.new = (.spec.old | {change}) | del(.spec.old)"], NAME)
    old = {str(n): entry(n + 4000) for n in range(1000, 1300)}

    found = Rewriter(program, Crd(crd(spec=OLD)), Crd(crd(spec=NEW)), 34, Replacements(Crd(crd()))).of_live(
        widget(spec={"old": old})
    )

    assert [drop.hit.path[-1] for drop in found.dropped] == keys
    assert program.runs < 50


@pytest.mark.parametrize("size", [2, 20])
@pytest.mark.parametrize(
    ("change", "is_lost"),
    [
        ('[to_entries[] | select(.key | endswith(".yaml")).value]', True),
        ('[to_entries[] | select(.key | startswith("app/")).value]', True),
        ('with_entries(select(.key | endswith(".yaml")))', False),
        ('with_entries(select(.key | startswith("app/")))', False),
        ('with_entries(select(.key | test("^app/[a-z0-9]+.yaml$")))', False),
        ('to_entries | map((.key | capture("(?<ns>[a-z]+)/(?<name>[a-z0-9]+)")) + {to: .value})', False),
        ('to_entries | map({n: (.key | match("[0-9]+").string), to: .value})', False),
    ],
)
def test_a_filter_does_not_carry_a_key_and_a_pattern_does(change, is_lost, size):
    files = {f"app/file{number}.yaml": f"text{number}" for number in range(size)}

    found = rewriter(f".spec.new = (.spec.old | {change}) | del(.spec.old)").of_live(
        widget(spec={"old": files})
    )

    assert drops(found) == {format_path(("spec", "old", key)): Intent.KEYLESS for key in files if is_lost}


def test_lost_keys_block_as_one_finding_until_they_are_waived(tmp_path):
    old = obj(old={"type": "object", "additionalProperties": obj(port=INTEGER)})
    files = {"baseline": crd(spec=old), "files": crd(spec=NEW), "objects": widget(spec={"old": PORTS})}
    for name, content in files.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    sides = {name: tmp_path / f"{name}.json" for name in files}
    rewrite = f"{NAME}=.spec.new = [.spec.old[]] | del(.spec.old)"

    (found,) = crdsafe.diff(**sides, rewrite=rewrite).blockers

    assert found.message == "the rewrite drops keys of .spec.old from 1 object"
    assert not crdsafe.diff(**sides, rewrite=rewrite, allow=f"{found.rule.id}:{NAME}:{found.path}").blockers


def test_the_keys_of_an_old_default_overwrite_nothing():
    entries = {"type": "object", "additionalProperties": STRING, "default": {"a": "x"}}
    program = rewriter(
        ".spec.new = (.spec.old | keys) | del(.spec.old, .spec.spare)", obj(old=entries, spare=ANY)
    )

    found = program.of_live(widget(spec={"old": {"a": "x"}, "new": ["mine"], "spare": 1}))

    assert found.manifest["spec"] == {"new": ["mine"]}


DEFAULTED = obj(old=INTEGER | {"default": 3}, spare=ANY, size=INTEGER)


@pytest.mark.parametrize(
    ("program", "spec", "after"),
    [
        (MOVE, {"old": 3}, {"new": 3}),
        (MOVE, {"old": 3, "new": 5}, None),
        (f"{MOVE} | del(.spec.spare)", {"old": 3, "new": 5, "spare": 1}, {"new": 5}),
        (".spec.new += [.spec.old] | del(.spec.old)", {"old": 3, "new": [5]}, None),
        (".spec.size *= 10 | del(.spec.old)", {"old": 3, "size": 1}, None),
        (".spec.new = .spec.spare | del(.spec.spare, .spec.old)", {"old": 3, "new": 5}, None),
        (".spec.new |= from_entries", {"old": 3}, None),
    ],
)
def test_an_old_default_is_carried_only_to_a_vacant_place(program, spec, after):
    found = rewriter(program, DEFAULTED).of_live(widget(spec=spec))

    assert (found and (found.fault or found.manifest["spec"])) == after


@pytest.mark.parametrize(
    "program", [".spec.new = .spec.odl | del(.spec.old)", f"if .spec.odl then {MOVE} end"]
)
def test_an_old_default_that_a_slip_would_drop_is_reported_though_nothing_is_written(program):
    misspelt = rewriter(program, DEFAULTED)

    assert drops(misspelt.weigh_live(widget(spec={"old": 3}))) == {".spec.old": Intent.DOUBTFUL}
    assert drops(rewriter(MOVE, DEFAULTED).weigh_live(widget(spec={"old": 3, "new": 5}))) == {}


def test_a_result_that_the_returning_default_would_change_again_is_a_fault():
    program = "if .spec.old == 3 then .spec.new = 1 else .spec.size = .spec.old end | del(.spec.old)"

    assert "old default back" in rewriter(program, DEFAULTED).of_live(widget(spec={"old": 5})).fault


def test_only_the_command_line_may_drop_a_value_without_a_waiver(tmp_path):
    policy = {"rewrites": [{"crd": NAME, "jq": "del(.spec.old)"}]}
    files = {"baseline": crd(spec=OLD), "files": crd(spec=NEW), "objects": widget(spec={"old": 1})}
    for name, content in (files | {"policy": policy}).items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    sides, standing = {name: tmp_path / f"{name}.json" for name in files}, tmp_path / "policy.json"

    (found,) = crdsafe.diff(**sides, policy=standing).blockers

    assert (found.rule.id, found.path, found.objects[0].effect) == (
        "rewrite-drops-value",
        ".spec.old",
        "loses-data",
    )
    assert not crdsafe.diff(**sides, policy=standing, allow="rewrite-drops-value").blockers
    assert not crdsafe.diff(**sides, rewrite=f"{NAME}=del(.spec.old)").blockers


def test_a_long_list_takes_few_runs_and_still_shows_its_one_loss():
    program = Counting(
        [".spec.rules[] |= (if .was != true then .now = (.was | tostring) end | del(.was))"], NAME
    )
    rules = [{"was": n * 2} for n in range(300)]
    rules[123] = {"was": True, "who": "a"}

    found = Rewriter(program, Crd(crd(spec=OLD)), Crd(crd(spec=NEW)), 34, Replacements(Crd(crd()))).of_live(
        widget(spec={"rules": rules})
    )

    assert list(drops(found)) == [".spec.rules[123].was"]
    assert program.runs < 100


def test_an_entry_of_a_big_map_is_not_taken_as_carried_because_another_is_carried_twice():
    old, new = (obj(**{name: {"type": "object", "additionalProperties": ANY}}) for name in ("old", "new"))
    program = '.spec.new = (.spec.old | .twice = .k1 | del(.k0) | map_values("\\(.)s")) | del(.spec.old)'
    found = rewriter(program, old, new).of_live(widget(spec={"old": {f"k{n}": n for n in range(20)}}))
    assert list(drops(found)) == [".spec.old.k0"]


def test_in_a_long_list_only_the_value_that_is_not_held_already_is_dropped():
    rules = [{"was": f"v{n}", "now": f"v{n}"} for n in range(20)] + [{"was": "x", "who": "x", "now": "y"}]
    found = rewriter(".spec.rules[] |= (.now //= .was | del(.was))").of_live(widget(spec={"rules": rules}))
    assert list(drops(found)) == [".spec.rules[20].was"]
