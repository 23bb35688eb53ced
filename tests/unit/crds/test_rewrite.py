"""`--rewrite` with no cluster: the program, its results, the offers and the fixed files."""

import json
import re
import shlex

import pytest

import kubectl_crdsafe as crdsafe
from kubectl_crdsafe.clients.jq_program import JqProgram
from kubectl_crdsafe.core.policy import Policy, Rewrite
from kubectl_crdsafe.crds.manifests import read_manifests
from kubectl_crdsafe.crds.replacements import Replacements
from kubectl_crdsafe.crds.rewriter import Rewriter
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.releases.source import Source
from kubectl_crdsafe.releases.survey import programs_for
from tests.support.builders import INTEGER, STRING, crd, obj, version, widget
from tests.support.rewrite_cases import HUGE, NEW, OLD, PORT, RENAME

NAME = "widgets.example.com"


def rewritten(program, spec, old=OLD, new=NEW):
    rewriter = Rewriter(
        JqProgram([program], NAME), Crd(crd(spec=old)), Crd(crd(spec=new)), 34, Replacements(Crd(crd()))
    )
    return rewriter.of_live(widget(spec=spec, uid="1") | {"status": {"phase": "Ready"}})


def test_numbers_come_through_exactly():
    spec = {"legacyPort": HUGE, "size": -(2**63), "ratio": 0.1 + 0.2, "far": 1e300}

    result = JqProgram([RENAME], NAME)({"spec": spec})

    assert result == {"spec": {"port": spec.pop("legacyPort"), **spec}}


def test_a_program_sees_neither_the_environment_nor_files(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".jq").write_text("def mine: {};")
    (tmp_path / "data.json").write_text("{}")

    assert JqProgram(["$ENV"], NAME)({}) == {}
    assert JqProgram(["env"], NAME)({}) == "fails (there is no environment)"
    for program in "mine", f'import "data" as $d {{search: "{tmp_path}"}}; $d[0]', ".) | (.":
        with pytest.raises(crdsafe.InputError, match="not a valid jq program"):
            JqProgram([program], NAME)


def test_an_endless_program_is_stopped():
    with pytest.raises(crdsafe.InputError, match="took more than"):
        JqProgram(["until(false; .)"], NAME, seconds=1)({})


@pytest.mark.parametrize("program", [".a + 1", ".a | tonumber", ".a | fromjson", "error(.a)", ".a.b", ".a[]"])
def test_an_error_holds_no_value(program):
    assert "hunter" not in JqProgram([program], NAME)(
        {"a": "hunter2 and a long tail that jq would cut short"}
    )


@pytest.mark.parametrize(
    ("program", "fault"),
    [
        ('.metadata.name = "other"', "changes .metadata.name"),
        ("del(.metadata.uid)", "changes .metadata.uid"),
        (".metadata.ownerReferences = []", "changes .metadata.ownerReferences"),
        (".metadata.labels.a = 1", "puts something other than strings in .metadata.labels"),
        ('.kind = "Gadget"', "changes the kind or the group"),
        ('.status.phase = "Gone"', "changes .status"),
        ("empty", "gives no result"),
        ("., .", "gives several results"),
        (".spec.legacyPort", "gives a value that is not an object"),
        (".spec.prot = .spec.legacyPort | del(.spec.legacyPort)", "sets .spec.prot, which v1 does not have"),
        (f'{RENAME} | .spec.size = "big"', "makes .spec.size fail `type` in v1"),
        (f"{RENAME} | .spec.size = .spec.missing", "overwrites .spec.size with null"),
    ],
)
def test_results_that_cannot_be_used(program, fault):
    assert rewritten(program, {"legacyPort": 80, "size": 1}).fault == fault


def test_only_what_is_hurt_is_rewritten_and_a_deletion_is_meant():
    found = rewritten("del(.spec.legacyPort)", {"legacyPort": 80})

    assert (found.manifest["spec"], found.prediction.hits, found.fault) == ({}, (), "")
    assert rewritten(".spec.size = 2", {"size": 1}) is None


def test_an_object_that_stays_invalid_is_not_left_for_a_second_run_to_change_again():
    found = rewritten(".spec.size *= 10", {"size": 1}, OLD, obj(size=INTEGER | {"minimum": 100}))

    assert found.fault == "leaves .spec.size to be fixed"


def test_a_standing_rewrite_is_not_for_the_way_back():
    policy = Policy(rewrites=(Rewrite(NAME, "standing"), Rewrite(NAME, "given", one_off=True)))

    assert programs_for(policy, Source(()), Crd(crd())) == ("standing", "given")
    assert programs_for(policy, Source((), going_back=True), Crd(crd())) == ("given",)


@pytest.fixture
def diff(tmp_path):
    def run(old, new, *manifests, **options):
        for name, documents in ("old.json", [old]), ("new.json", [new]), ("git/shop/all.yaml", manifests):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text("\n---\n".join(map(json.dumps, documents)))
        sides = {"files": tmp_path / "new.json", "baseline": tmp_path / "old.json"}
        return crdsafe.diff(**sides, objects=tmp_path / "git", **options)

    return run


def described(schema, words):
    return schema | {"description": words}


HOST, PATH = described(STRING, "The host to connect to."), described(STRING, "The path to ask for.")


def listing(**fields):
    return obj(ports={"type": "array", "items": obj(**fields)})


@pytest.mark.parametrize(
    ("old", "new", "before", "after"),
    [
        (OLD, NEW, [{"legacyPort": 1}], [{"port": 1}]),
        (obj(**{"a-b": HOST}), obj(c=HOST, d=STRING), [{"a-b": "x"}], [{"c": "x"}]),
        (obj(port=PORT), obj(net=obj(port=PORT)), [{"port": 1}], [{"net": {"port": 1}}]),
        (listing(a=HOST), listing(b=HOST), [{"ports": [{"a": "x"}, {}]}], [{"ports": [{"b": "x"}, {}]}]),
        (
            obj(oldHost=HOST, oldPath=PATH),
            obj(host=HOST, path=PATH),
            [{"oldHost": "h"}, {"oldPath": "p"}],
            [{"host": "h"}, {"path": "p"}],
        ),
    ],
)
def test_the_offers_carry_every_value_over(diff, old, new, before, after):
    sides = crd(spec=old), crd(spec=new), *(widget(name=f"w{n}", spec=spec) for n, spec in enumerate(before))

    plan = diff(*sides, rewrite=[f"{NAME}={found.rewrite}" for found in diff(*sides).blockers])

    assert (plan.blockers, [document.manifest["spec"] for document in plan.fixed]) == ((), after)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (obj(a=STRING), obj(b=INTEGER)),
        (obj(a=STRING), obj(b=STRING, c=STRING)),
        (obj(a=STRING, b=STRING), obj(c=STRING)),
        (obj(a=STRING), obj(b=STRING)),
        (obj(a=STRING), obj(net=obj(a=STRING))),
        (obj(a=HOST), obj(b=PATH)),
        (obj(a=HOST), obj(b=HOST, c=HOST)),
        (obj(a=HOST, b=HOST), obj(b=HOST, c=HOST)),
        (obj(a=described(STRING, "An optional field.")), obj(b=described(STRING, "An optional field."))),
        (obj(a=described(STRING, "Deprecated: use b and c.")), obj(b=STRING, c=STRING)),
        (obj(a=described(STRING, "Deprecated: use b, c.")), obj(b=STRING, c=INTEGER)),
        (obj(a=described(STRING, "Deprecated: use the b of the template.")), obj(b=STRING)),
        (obj(a=described(STRING, "Deprecated. Do not use b.")), obj(b=STRING)),
        (obj(a=STRING), obj(b=described(STRING, "Ignored where a is set."))),
        (obj(a=STRING, c=STRING), obj(b=described(STRING, "Replaces a, c."))),
        (obj(a=STRING), obj(aMillis=described(STRING, "Replaces a."))),
    ],
)
def test_with_no_plain_successor_only_the_form_is_shown(diff, old, new):
    (found,) = diff(crd(spec=old), crd(spec=new), widget(spec={"a": "x"})).blockers

    assert not found.rewrite
    assert f"--rewrite '{NAME}=.spec.NEW_FIELD = .spec.a | del(.spec.a)'" in found.remedy


@pytest.mark.parametrize(
    ("old_words", "new_words"),
    [
        ("Deprecated: use `host` instead.", ""),
        ("Renamed to spec.host.", ""),
        ("", "Where to connect. Replaces server."),
        ("Server is the name to connect to.", "Host is the name to connect to"),
    ],
)
def test_descriptions_that_tie_two_fields(diff, old_words, new_words):
    old, new = obj(server=described(STRING, old_words)), obj(host=described(STRING, new_words), path=STRING)

    (found,) = diff(crd(spec=old), crd(spec=new), widget(spec={"server": "x"})).blockers

    assert found.rewrite == ".spec.host = .spec.server | del(.spec.server)"


def test_without_a_tie_the_candidates_are_listed(diff):
    new = obj(b=STRING, c=INTEGER, d=obj(e=STRING))

    (found,) = diff(crd(spec=obj(a=STRING)), crd(spec=new), widget(spec={"a": "x"})).blockers

    assert re.findall(r"\.spec[.\w]*\w", found.remedy.splitlines()[0]) == [".spec.b", ".spec.d.e"]


@pytest.mark.parametrize(
    ("gone", "value", "carried"), [(STRING, "x", "x"), (obj(user=STRING), {"user": "x"}, '{"user":"x"}')]
)
def test_the_form_fits_the_alternative_that_is_now_required(diff, gone, value, carried):
    new = obj(ports={"type": "array", "items": obj(b=STRING) | {"required": ["b"]}})
    sides = (
        crd(spec=listing(a=gone, b=STRING)),
        crd(spec=new),
        widget(spec={"ports": [{"a": value}, {"b": "y"}]}),
    )

    (remedy,) = (found.remedy for found in diff(*sides).blockers if found.rule.id == "field-removed")
    form = shlex.split(remedy.partition("add: ")[2])[1]
    plan = diff(*sides, rewrite=form.replace("NEW_FIELD", "b"))

    assert remedy.startswith("The same objects lack .spec.ports[*].b, which is now required.")
    assert (plan.blockers, plan.fixed[0].manifest["spec"]["ports"]) == ((), [{"b": carried}, {"b": "y"}])


@pytest.mark.parametrize(
    ("values", "is_said"),
    [(["", ""], True), ([0, False, [], {}], True), (["", "x"], False), ([{"k": ""}], False)],
)
def test_a_block_says_if_every_value_at_stake_is_blank(diff, values, is_said):
    old = obj(a={"x-kubernetes-preserve-unknown-fields": True}, b=STRING)
    objects = (widget(name=f"w{n}", spec={"a": value}) for n, value in enumerate(values))

    (found,) = diff(crd(spec=old), crd(spec=obj(b=STRING)), *objects).blockers

    assert found.object_count == len(values)
    assert found.message.endswith("though only one that is empty, zero or false") == is_said


SET = {"type": "array", "items": STRING}


@pytest.mark.parametrize(
    ("was", "narrowing", "refused", "valid"),
    [
        (STRING, {"enum": ["Allow", "Deny"]}, "Permit", ["Allow", "Deny"]),
        (STRING, {"pattern": r"^\w+$"}, "a b", ["a", "b"]),
        (STRING, {"maxLength": 2}, "long", ["é", "éé"]),
        (STRING, {"minLength": 1}, "", ["a", "b"]),
        (INTEGER, {"maximum": 5}, 6, [1, 5]),
        (INTEGER, {"minimum": 5, "exclusiveMinimum": True}, 5, [6, 7]),
        (INTEGER, {"multipleOf": 5}, 6, [5, 10]),
        ({"x-kubernetes-preserve-unknown-fields": True}, INTEGER, "one", [1, 2]),
        (SET, {"maxItems": 1}, ["a", "b"], [["c"], []]),
        (SET, {"x-kubernetes-list-type": "set"}, ["a", "a"], [["c"], ["a", "b"]]),
    ],
)
def test_an_offer_for_a_narrowed_check_touches_only_refused_values(diff, was, narrowing, refused, valid):
    others = [*({"a": value} for value in valid), {}]
    cart = widget(spec={"ports": [{"a": refused}, *others]})
    sides = crd(spec=listing(a=was)), crd(spec=listing(a=was | narrowing)), cart

    plan = diff(*sides, rewrite=offered(diff(*sides), valid[0]))

    assert (plan.blockers, plan.fixed[0].manifest["spec"]["ports"]) == ((), [{"a": valid[0]}, *others])


def offered(plan, value):
    return shlex.split(plan.blockers[0].remedy.partition("add: ")[2])[1].replace(
        "NEW_VALUE", json.dumps(value)
    )


def test_an_offer_for_a_required_field_keeps_false_and_makes_no_parent(diff):
    tls = obj(on={"type": "boolean"})
    cart = widget(spec={"ports": [{"tls": {}}, {"tls": {"on": False}}, {}]})
    sides = crd(spec=listing(tls=tls)), crd(spec=listing(tls=tls | {"required": ["on"]})), cart

    (fixed,) = diff(*sides, rewrite=offered(diff(*sides), True)).fixed

    assert fixed.manifest["spec"]["ports"] == [{"tls": {"on": True}}, {"tls": {"on": False}}, {}]


def test_where_jq_cannot_tell_the_refused_values_the_offer_asks_for_a_test(diff):
    checked = STRING | {"x-kubernetes-validations": [{"rule": "self != 'x'"}]}
    cart = widget(spec={"ports": [{"a": "x"}, {"a": "y"}]})

    plan = diff(crd(spec=listing(a=STRING)), crd(spec=listing(a=checked)), cart)

    assert offered(plan, "z") == f'{NAME}=(.spec.ports[]?.a | values | select(IS_REFUSED)) |= "z"'


def test_fixed_files_are_written_whole_at_a_served_version(diff, tmp_path):
    other = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}
    sides = crd(spec=OLD), crd(versions=[version("v2", NEW)]), widget(spec={"legacyPort": HUGE}), other
    (tmp_path / "p.jq").write_bytes(f"\ufeff# Renamed in 2.0\r\n{RENAME}\r\n".encode())
    options = {"rewrite": f"{NAME}=@{tmp_path / 'p.jq'}", "migrate": True}

    plan = diff(*sides, output_dir=tmp_path / "out", **options)

    written = [document.manifest for document in read_manifests([str(tmp_path / "out/shop/all.yaml")])]
    assert (plan.blockers, written) == ((), [widget(spec={"port": HUGE}, version="v2"), other])
    with pytest.raises(crdsafe.InputError, match="would overwrite"):
        diff(*sides, output_dir=tmp_path / "git", **options)


def test_written_files_keep_their_comments(tmp_path):
    text = "# Ours\r\napiVersion: example.com/v1\r\nkind: Widget\r\nspec:\r\n    %s: 0x50  # HTTP\r\n"
    for name, content in (
        ("old", json.dumps(crd(spec=OLD))),
        ("new", json.dumps(crd(spec=NEW))),
        ("cart", text % "legacyPort"),
    ):
        (tmp_path / f"{name}.yaml").write_bytes(content.encode())
    given = {
        "baseline": str(tmp_path / "old.yaml"),
        "objects": tmp_path / "cart.yaml",
        "rewrite": f"{NAME}={RENAME}",
    }

    crdsafe.diff(files=tmp_path / "new.yaml", output_dir=tmp_path / "out", **given)

    assert (tmp_path / "out/cart.yaml").read_bytes() == (text % "port").encode()


def test_a_faulty_result_blocks_whatever_is_waived(diff):
    sides = crd(spec=OLD), crd(spec=NEW), widget(spec={"legacyPort": 1})

    plan = diff(*sides, rewrite=f"{NAME}=empty", allow="field-removed")

    assert [found.rule.id for found in plan.blockers] == ["rewrite-failed"]


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        (".spec.a = 1", "takes CRD=JQ"),
        (f"{NAME}=", "takes CRD=JQ"),
        (f"{NAME}=@missing.jq", "cannot read missing.jq"),
        (f"{NAME}=.a |", "not a valid jq program"),
        ("widget.example.com=.", "no such CRD"),
    ],
)
def test_bad_flags(diff, given, problem):
    with pytest.raises(crdsafe.InputError, match=problem):
        diff(crd(spec=OLD), crd(spec=NEW), widget(), rewrite=given)
