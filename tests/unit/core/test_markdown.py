import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubectl_crdsafe.cli.terminal import Terminal
from kubectl_crdsafe.core.findings import AffectedObject, Finding, Rule, Severity, Unchecked
from kubectl_crdsafe.core.fleet import FleetReport, outcome_report
from kubectl_crdsafe.core.plan import Action, CrdEntry, Heading, Outcome, Plan, SavedBackup
from kubectl_crdsafe.core.report.markdown import Page, bullets, code, outcome_page, preformatted, prose, table
from kubectl_crdsafe.core.report.style import Style
from kubectl_crdsafe.crds.rules.changes import shown
from kubectl_crdsafe.crds.serving import AwaitCrds
from kubectl_crdsafe.errors import CrdsafeError
from kubectl_crdsafe.features.audit.entries import risk_entries
from kubectl_crdsafe.features.audit.report import status_page, status_report
from kubectl_crdsafe.features.audit.state import CrdStatus, Status
from kubectl_crdsafe.kube.objects import ObjectName
from kubectl_crdsafe.schema.hits import Effect
from tests.support.builders import STRING, crd, obj, widget
from tests.support.comments import Comment
from tests.support.planning import planned
from tests.support.reports import check_json

REMOVED = Rule("field-removed", Severity.BLOCK, "", "")
NARROWED = Rule("enum-narrowed", Severity.BLOCK, "", "")
HOSTILE = [
    "@octocat @org/team",
    "#123 GH-4 org/repo#5 !6 a5c3785ed8d6a35868bc169f07e40e889087fd2e",
    "https://example.com www.example.com me@example.com",
    "[a](//example.com) ![a](b) [^1] [a]: b",
    "**a** _b_ ~~c~~ :tada: $x$ $`x`$ &lt;",
    "` @a `` @b ``` @c " + "`" * 100,
    "`@a`@b `",
    "</details></code><img src=x><!-- <script>",
    "a | b \\| @c \\\\| @d \\",
    "\n\n# title\n```\n@a\n> [!NOTE]\n- [x] done\r---\n/close",
    "\x1b[2J\x1b]8;;//example.com\x07\x9b31m\u202e\x00\udc80",
    "::warning::a\n ::error::b " + "##[group]" * 200,
]


def everywhere(text):
    """An outcome with `text` in each place that a chart, a cluster or a file name can reach."""
    found = AffectedObject(ObjectName(text, text), text, Effect.INVALID, text)
    finding = Finding(REMOVED, Severity.BLOCK, text, text, text, text, text, 1, (found,))
    plan = Plan(
        Heading(*[text] * 5),
        (CrdEntry(text, Action.UPDATE, 1, note=text),),
        (finding,),
        (Unchecked(text, text, text, text),),
        (AwaitCrds((text,)),),
    )
    return Outcome(plan, backups=(SavedBackup(text, text, text),), error=CrdsafeError(text, text))


def status_with(text, count=1):
    def crd(name):
        return CrdStatus(
            name, text, (text,), (text,), 1, (Finding(REMOVED, Severity.WARN, name, name, text),)
        )

    crds = tuple(crd(f"{text}{n}") for n in range(count))
    entries = risk_entries((risk for each in crds for risk in each.risks), {})
    return Status(Heading(text, text), crds, (Unchecked(text, text),), entries=entries)


def huge(crds, each, filler=""):
    """Warnings in every CRD, and one blocker in the CRD that sorts last."""
    names = [f"widgets{number:04}{filler}.example.com" for number in range(crds)]
    objects = tuple(AffectedObject(ObjectName("shop", f"cart{n}{filler}"), ".spec.a") for n in range(3))
    findings = [
        Finding(
            NARROWED, Severity.WARN, name, f"{name} {n} {filler}", filler, object_count=9, objects=objects
        )
        for name in names
        for n in range(each)
    ]
    findings.append(Finding(REMOVED, Severity.BLOCK, names[-1], f".spec.port is gone {filler}", filler))
    entries = tuple(CrdEntry(name, Action.UPDATE, 9) for name in names)
    unchecked = tuple(Unchecked(name, f"forbidden {filler}") for name in names)
    return Outcome(Plan(Heading("prod", "1.34"), entries, tuple(findings), unchecked))


@pytest.mark.parametrize("markdown", [*HOSTILE[:5], "<img src=x>", "<details>", "x" * 70_000], ids=range(8))
def test_the_check_of_these_tests_catches_live_text(markdown):
    with pytest.raises(AssertionError):
        Comment(markdown)


@pytest.mark.parametrize("text", HOSTILE, ids=range(len(HOSTILE)))
def test_foreign_text_stays_text_in_markdown(text):
    fleet = FleetReport({text: everywhere(text), "other": CrdsafeError(text, text)}, outcome_report)
    statuses = FleetReport({text: status_with(text)}, status_report)
    for page in fleet.page(Style()), statuses.page(Style()), Page("tree", [preformatted(text, "folded")]):
        assert Comment(page.render()).code


@pytest.mark.parametrize("output", ["text", "json"])
def test_foreign_text_sends_the_terminal_no_control_character(output, capsys):
    text = "".join(HOSTILE)
    terminal = Terminal(output, verbose=True, results=(results := io.StringIO()))
    terminal.show_plan(everywhere(text).plan)
    terminal.show_outcome(everywhere(text))
    if output == "json":
        assert json.loads(results.getvalue())["findings"][0]["message"] == text
    for answer, report in (everywhere(text), outcome_report), (status_with(text), status_report):
        fleet = FleetReport({text: answer, "other": CrdsafeError(text, text)}, report)
        terminal.show(fleet.text, fleet.data, fleet.page)
        check_json(fleet.data(), closed=True)
    terminal.note(text)
    shown = results.getvalue() + capsys.readouterr().err
    assert "@octocat" in shown
    assert shown.replace("\n", "").isprintable()


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from([*"`\\|@#<>*_[]()&:.,-!~$ \n\xa0", "a", "1", "www", "GH", "```"])).map("".join)
)
def test_no_mix_of_marks_breaks_out(text):
    blocks = [
        bullets([f"a: {prose(text)}<br>{code(text)}"]),
        table("abc", [(prose(text), code(text), "end")]),
    ]
    comment = Comment(Page("title", [*blocks, preformatted(text, "folded")]).render())
    assert comment.rows[-1][-1] == "end"


def test_only_what_is_no_plain_word_is_set_as_code():
    sentence = ".spec.port is gone, and 1,200 objects set it: shop/a, shop/b (and 2 more). Run `unstick crd`."
    assert prose(sentence) == (
        "`.spec.port` is gone, and 1,200 objects set it: `shop/a, shop/b` (and 2 more). Run `unstick crd`."
    )
    rule = "self.a || self.b"
    assert Comment(Page("title", [table("a", [[code(rule)]])]).render()).code == [rule]


@pytest.mark.parametrize(
    "command",
    [
        "kubectl delete validatingwebhookconfiguration/check",
        "helm crdsafe unstick --release shop -n shop",
        "kubectl crdsafe protect -f .",
    ],
)
def test_a_command_is_one_piece_of_code_and_ends_its_line(command):
    assert prose(f"If it was uninstalled: {command}\nTo accept it: --allow dead-webhook:a") == (
        f"If it was uninstalled: `{command}`<br>To accept it: `--allow dead-webhook:a`"
    )


@pytest.mark.parametrize(
    "value", ['"first run: kubectl get pods"', '{"a": "run: helm list"}', "'or: helm list'"]
)
def test_a_command_within_a_value_stays_part_of_it(value):
    assert prose(f"It refuses {value} in 2 objects. Look with: kubectl get a") == (
        f"It refuses `{value}` in 2 objects. Look with: `kubectl get a`"
    )


RULES = [
    "self == 'a b' || self in ['one two three', 'it is']",
    'self.startsWith("it is `so` and") || self == "<b> @a"',
    "self == 'a'\n  || self == 'or else'",
    "self.matches('^a\\\\.b c$') && self != '\"'",
    "self != 'x' && " + " && ".join(f'self != "no {n} or"' for n in range(20)),
]


@pytest.mark.parametrize("rule", RULES)
def test_a_cel_rule_is_one_piece_of_code(rule):
    ruled = crd(spec=obj(name={**STRING, "x-kubernetes-validations": [{"rule": rule}]}))
    plan = planned(crd(spec=obj(name=STRING)), ruled, [widget(spec={"name": "x"})])

    comment = Comment(outcome_page(Outcome(plan), Style()).render())

    (quoted,) = (piece for piece in comment.code if "self" in piece)
    whole = " ".join(rule.split())
    assert json.loads(quoted) == (whole if len(whole) <= 70 else f"{whole[:67]}...")


def test_a_pattern_and_the_rewrite_that_quotes_it_stay_whole():
    pattern = "^(a or b|`c` d)  it's$"
    narrow = crd(spec=obj(name={**STRING, "pattern": pattern}))
    plan = planned(crd(spec=obj(name=STRING)), narrow, [widget(spec={"name": "x"})])

    comment = Comment(outcome_page(Outcome(plan), Style()).render())

    offered = plan.blockers[0].remedy.partition("add: ")[2].strip()
    assert "a or b" in offered
    assert {json.dumps(pattern), offered} <= set(comment.code)


@pytest.mark.parametrize("value", ["a\nor b", "x or \\" * 30, [1, 2, 3], {"on": True, "max": 3, "a": "b"}])
def test_a_value_is_one_piece_of_code_among_plain_words(value):
    sentence = f"the chart's field is {shown(value)}, and the objects' isn't"

    comment = Comment(Page("title", [bullets([prose(sentence)])]).render())

    assert [piece for piece in comment.code if piece != "objects'"] == [shown(value)]
    assert sentence in comment.text


def test_one_cause_is_stated_once_and_details_are_folded():
    cart = AffectedObject(ObjectName("shop", "cart"), ".spec.ports[0].name", Effect.LOSES_DATA)
    findings = [
        *(Finding(NARROWED, Severity.WARN, f"{n}.example.com", ".spec.mode is narrower") for n in "ab"),
        *(
            Finding(REMOVED, Severity.BLOCK, "b.example.com", ".spec.x is gone", "", v, ".spec.x", 1, (cart,))
            for v in ("v1", "v2")
        ),
    ]
    entries = [CrdEntry(f"{n}.example.com", Action.UPDATE if n < "c" else Action.UNCHANGED, 1) for n in "abc"]
    plan = Plan(Heading("prod", "1.34", "shop/widgets", "1.0.0", "2.0.0"), tuple(entries), tuple(findings))
    comment = Comment(outcome_page(Outcome(plan), Style()).render())
    assert [line for line in comment.unfolded.splitlines() if line] == [
        "crdsafe: Blocked by 1 finding. Nothing was changed.",
        f"Context prod (Kubernetes 1.34) · release shop/widgets · 1.0.0 → 2.0.0 · plan {plan.digest}",
        "BLOCK field-removed in b.example.com: .spec.x is gone: shop/cart"
        "To accept it: --allow field-removed:b.example.com",
        "warn enum-narrowed in b.example.com, a.example.com: .spec.mode is narrower",
    ]
    assert comment.rows.count(["b.example.com", "field-removed", "shop/cart", cart.path, "loses-data"]) == 1
    assert "2 CRDs, and 1 unchanged" in comment.text


@pytest.mark.parametrize(
    ("crds", "each", "filler"), [(500, 6, ""), (30, 2, "`\U0001f600|\x1b" * 500)], ids=["many", "long"]
)
@pytest.mark.parametrize("verbose", [False, True])
def test_a_huge_change_fits_a_comment_and_leads_with_its_blocker(crds, each, filler, verbose):
    comment = Comment(outcome_page(huge(crds, each, filler), Style(verbose=verbose)).render())
    assert comment.title.startswith("crdsafe: Blocked by 1 finding")
    assert comment.unfolded.index("BLOCK field-removed") < comment.unfolded.index("warn")
    assert "more did not fit" in comment.text
    assert f"{crds} things not checked" in comment.text


def test_what_does_not_fit_is_counted_exactly():
    comment = Comment(Page("title", [bullets(f"`item {n}`" for n in range(20_000))]).render())
    assert f"{20_000 - (len(comment.code) - 1):,} more did not fit" in comment.text


def test_a_huge_status_fits_a_comment():
    assert "2,000 CRDs" in Comment(status_page(status_with("widgets.a.io", 2000), Style()).render()).title


@pytest.mark.parametrize(("clusters", "crds"), [(3, 300), (200, 5)])
def test_many_clusters_fit_a_comment_with_every_verdict(clusters, crds):
    answers = dict.fromkeys((f"cluster-{n}" for n in range(clusters)), huge(crds, 3))
    comment = Comment(FleetReport(answers, outcome_report).page(Style()).render())
    assert comment.rows[1 : clusters + 1] == [[name, "Blocked by 1 finding."] for name in answers]
    assert comment.unfolded.count("BLOCK field-removed") >= 3
