"""However many risks there are, each rule shows, and each command can be pasted whole."""

from kubectl_crdsafe.core.findings import Finding, Severity, in_current_context, rule_named
from kubectl_crdsafe.core.plan import Heading
from kubectl_crdsafe.core.report.style import Style
from kubectl_crdsafe.features.audit.entries import Audited, risk_entries, shared_commands, unmark_command
from kubectl_crdsafe.features.audit.report import status_page, status_text
from kubectl_crdsafe.features.audit.state import WORST_FIRST, Status
from tests.support.comments import Comment


def status_of(risks):
    shared = shared_commands(risks, Audited((), (), False, (), ()), in_current_context)
    return Status(Heading("prod", "1.34"), (), other_risks=tuple(risks), entries=risk_entries(risks, shared))


def test_every_rule_shows_in_order_whatever_the_counts():
    risks = [
        Finding(rule_named(rule), Severity.WARN, f"w.g{n}.io", "harm", f"cure {rule} {n}", release=f"a/r{n}")
        for n in range(30)
        for rule in reversed(WORST_FIRST)
    ]
    status = status_of(risks)

    for shown in status_text(status, Style()), Comment(status_page(status, Style()).render()).unfolded:
        places = [shown.index(f"cure {rule} 0") for rule in WORST_FIRST]
        assert (places, shown.count("cure ")) == (sorted(places), 3 * len(WORST_FIRST))
    assert status_text(status, Style(verbose=True)).count("cure ") == len(risks)


def test_a_command_for_many_crds_is_split_and_never_cut_short():
    names = [f"long-widgets-{number}.some-vendor.example.com" for number in range(50)]
    gone = rule_named("release-gone")
    risks = [
        Finding(gone, Severity.WARN, name, name, unmark_command(in_current_context, name)) for name in names
    ]
    status = status_of(risks)

    commands = [entry.command for entry in status.entries]
    assert [word for command in commands for word in command.split() if word in names] == names
    assert set(commands) <= set(Comment(status_page(status, Style()).render()).code)
    assert [entry.message for entry in status.entries] == 3 * [gone.summary]
