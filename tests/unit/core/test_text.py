from dataclasses import replace

import pytest

from kubectl_crdsafe.core import findings as findings_module
from kubectl_crdsafe.core.findings import AffectedObject, Finding, Severity, Unchecked, rule_named
from kubectl_crdsafe.core.plan import Action, Count, CrdEntry, Heading, Outcome, Plan, SavedBackup
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.core.report.data import annotations, outcome_data
from kubectl_crdsafe.core.report.markdown import outcome_page
from kubectl_crdsafe.core.report.style import Style
from kubectl_crdsafe.core.report.text import outcome_text, plan_text, verdict_text
from kubectl_crdsafe.crds.apply import ApplyCrd
from kubectl_crdsafe.crds.migrate import MigrateObjects
from kubectl_crdsafe.errors import CrdsafeError
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import ObjectName
from kubectl_crdsafe.words import counted, refusals
from tests.support.builders import STRING, crd, obj, version, widget
from tests.support.comments import Comment
from tests.support.planning import planned
from tests.support.rewrite_cases import PORT


def report(plan, **style):
    return plan_text(plan, Style(**style), before_outcome=True) + outcome_text(Outcome(plan), Style(**style))


def test_one_cause_is_stated_once_however_many_versions_repeat_it():
    def both(spec):
        return crd(versions=[version("v1", spec), version("v2", spec, storage=False)])

    old = both(obj(legacyPort=PORT, mode={**STRING, "enum": ["Fast", "Safe"]}))
    new = both(obj(port=PORT, mode={**STRING, "enum": ["Safe"], "description": "How."}))
    objects = [widget(name=name, spec={"legacyPort": 80}, namespace="shop") for name in ("cart", "search")]

    plan = planned(old, new, objects)
    assert report(plan) == (
        f"Context prod (Kubernetes 1.34)  plan {plan.digest}\n"
        "\n"
        "~ widgets.example.com    2 objects checked\n"
        "    BLOCK  field-removed  .spec.legacyPort is gone, and 2 objects would lose a value: "
        "shop/cart, shop/search\n"
        "           To accept it: --allow field-removed:widgets.example.com\n"
        "1 stricter check that affects no object, 1 field added, 1 description changed (-v lists them)\n"
        "\n"
        "Blocked by 1 finding. Nothing was changed.\n"
        "To go on with no loss, add:\n"
        "  --rewrite 'widgets.example.com=.spec.port = .spec.legacyPort | del(.spec.legacyPort)'\n"
    )


def test_many_harmless_narrowings_take_one_line_unless_verbose():
    names = [f"f{number}" for number in range(40)]
    old = crd(spec=obj(**dict.fromkeys(names, STRING)))
    plan = planned(old, crd(spec=obj(**{name: {**STRING, "minLength": 1, "pattern": "x"} for name in names})))

    assert "\n80 stricter checks that affect no object (-v lists them)\n" in report(plan)
    assert report(plan, verbose=True).count("no object is affected") == 80


def test_colour_only_when_asked():
    plan = planned(crd(), crd(spec=obj(other=STRING)), [widget()])

    assert "\x1b" not in report(plan)
    assert "\x1b[31mBLOCK" in report(plan, colour=True)


def about(name, rule_id, message, severity=Severity.WARN, objects=0, **more):
    listed = tuple(AffectedObject(ObjectName(name, f"o{n}")) for n in range(objects))
    return Finding(rule_named(rule_id), severity, name, message, object_count=objects, objects=listed, **more)


def plan_with(findings, **more):
    entries = (CrdEntry(name, Action.UPDATE, 2) for name in dict.fromkeys(f.crd for f in findings))
    return Plan(Heading("prod", "1.34"), tuple(entries), tuple(findings), **more)


def test_a_cause_and_its_remedy_are_stated_once_across_crds_and_the_last_line_goes_on():
    def lost(name, count):
        message = f".spec.old is gone, and {counted(count, 'object')} would lose a value"
        return about(name, "field-removed", message, Severity.BLOCK, count, remedy="Move it.")

    stored = about("c", "stored-version-removed", "v1 is removed", Severity.BLOCK, go_on_with="--migrate")
    plan = plan_with([lost("a", 1), lost("b", 12), stored])
    text = plan_text(plan, Style(), before_outcome=True) + outcome_text(Outcome(plan), Style(), "k apply")

    assert text.splitlines()[2:] == [
        "~ a, b    4 objects checked",
        "    BLOCK  field-removed  .spec.old is gone, and 13 objects would lose a value: "
        "a/o0, b/o0, b/o1 and 10 more",
        "           Move it.",
        "~ c    2 objects checked",
        "    BLOCK  stored-version-removed  v1 is removed",
        "",
        "Blocked by 2 findings. Nothing was changed.",
        "To accept every block and go on, run:",
        "  k apply --migrate --allow field-removed:a --allow field-removed:b",
    ]


def test_a_command_that_fixes_comes_before_any_waiver():
    waivable = about("a", "field-removed", "gone", Severity.BLOCK)
    fixable = about("b", "release-uses-version", "in use", Severity.BLOCK).fixed_by(
        "Fix it first", "k repair shop"
    )

    text = report(plan_with([waivable, fixable]))

    assert text.endswith("\nFix it first:\n  k repair shop\n")
    assert text.count("k repair shop") == 1
    assert "To accept it: --allow field-removed:a" in text


def test_a_report_that_passes_fits_one_screen_and_keeps_what_matters_most():
    names = [f"crd{number}" for number in range(60)]
    findings = [about(name, "names-changed", f"{name} loses a name", remedy=f"Fix {name}.") for name in names]
    findings.append(about("crd59", "default-changed", "2 objects would gain a value", objects=2))
    crds = [Crd(crd(name)) for name in names]
    steps = [
        step for each in crds for step in (ApplyCrd(each, each, "helm", each.name), MigrateObjects(each))
    ]
    gaps = tuple(Unchecked(name, f"{name} is forbidden") for name in names)
    plan = plan_with(findings, steps=tuple(steps), unchecked=gaps)
    saved = SavedBackup("id", "path", "restore id")

    text = plan_text(plan, Style()) + outcome_text(Outcome(plan, backups=(saved,), next_command="x"), Style())

    assert len(text.splitlines()) <= 25
    assert "would gain a value" in text.splitlines()[3]
    assert "(cannot be undone), and 59 more like it" in text
    assert f"{60 - text.count('loses a name')} more warnings" in text
    assert report(plan, verbose=True).count("loses a name") == 60


def lost_names_then(*more):
    names = [about(f"a{number:02}", "names-changed", f"shortNames loses a{number}") for number in range(30)]
    return [*names, *more]


def in_sight(plan):
    """What each format shows without being asked for more."""
    yield plan_text(plan, Style())
    yield Comment(outcome_page(Outcome(plan), Style()).render()).unfolded


@pytest.mark.parametrize("fail_on", [Severity.BLOCK, Severity.WARN])
def test_a_changed_storage_version_comes_before_lost_short_names(fail_on):
    found = lost_names_then(
        about("y", "default-changed", "2 objects would gain a value", objects=2),
        about("z", "storage-version-changed", "storage moves from v1 to v2"),
    )
    plan = plan_with(Policy(fail_on=fail_on).judge(found))

    for text in (*in_sight(plan), annotations(outcome_data(Outcome(plan)))):
        assert text.index("storage moves") < text.index("would gain") < text.index("shortNames")
    assert Outcome(plan).exit_code() == (0 if fail_on is Severity.BLOCK else 3)


def test_no_grave_rule_is_folded_away_behind_many_of_another_or_behind_what_was_accepted():
    accepted = [
        about(f"b{n}", "field-removed", f".f{n} is gone", Severity.BLOCK, waived=True) for n in range(30)
    ]
    moves = [about(f"c{n}", "storage-version-changed", f"storage moves to v{n}") for n in range(30)]
    plan = plan_with(lost_names_then(*accepted, *moves, about("z", "version-removed", "v0 is removed")))

    for text in in_sight(plan):
        assert text.index("is gone") < text.index("storage moves") < text.index("v0 is removed")
        assert "shortNames" not in text
    assert len(report(plan).splitlines()) <= 25
    assert verdict_text(Outcome(plan), untouched="").endswith(", 30 storage versions to change.")


def test_the_rules_that_are_weighed_exist():
    assert all(map(rule_named, (*findings_module._GRAVE, *findings_module._SLIGHT)))


def test_long_values_are_cut_to_where_they_differ():
    start = "^" + "[a-z]" * 30

    def ruled(*ends):
        rules = [{"rule": f"self.matches('{start}{end}')"} for end in ends]
        return crd(spec=obj(name={**STRING, "pattern": start + ends[0], "x-kubernetes-validations": rules}))

    text = report(planned(ruled("OLD"), ruled("NEW", "OTHER")), verbose=True)

    assert [text.count(end) for end in ("OLD", "NEW", "OTHER")] == [2, 2, 1]


def test_a_refusal_is_given_once_for_all_its_objects():
    reasons = {f"Widget shop/{name}": f'Widget "{name}" is invalid: spec.size' for name in ("a", "b")}

    assert refusals(reasons | {"shop/c": "denied"}).splitlines()[1:] == [
        '  Widget shop/a, Widget shop/b: Widget "a" is invalid: spec.size',
        "  shop/c: denied",
    ]


def test_a_later_plan_that_does_not_start_is_not_blamed_on_the_count():
    plan = Plan(Heading(), steps=(ApplyCrd(Crd(crd()), None, "kubectl"),))
    stopped = Outcome(plan, executed=True, done=1, error=CrdsafeError("declined"), count=Count())

    assert verdict_text(stopped) == "Stopped after 1 step."
    assert "the count afterwards failed" in verdict_text(replace(stopped, count=Count(failed=True)))
