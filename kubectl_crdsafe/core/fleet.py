"""Runs a command that only reads against several clusters at once, and makes one report of the answers.

The report has a verdict for each cluster, the worst first, and each one's own report.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from threading import Semaphore, Thread
from typing import TypeVar

from kubectl_crdsafe.clients.kubeconfig import context_names
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Outcome, Verdict
from kubectl_crdsafe.core.report import markdown
from kubectl_crdsafe.core.report.data import API_VERSION, outcome_data
from kubectl_crdsafe.core.report.markdown import Block, Page
from kubectl_crdsafe.core.report.style import Style, aligned
from kubectl_crdsafe.core.report.text import error_text, plan_text, verdict_text
from kubectl_crdsafe.errors import CrdsafeError, ExitCode, InputError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.words import counted

Answer = TypeVar("Answer")
# Blocked stays the verdict whatever an unreachable cluster would have said.
_WORST_FIRST = (ExitCode.BLOCKED, ExitCode.ERROR, ExitCode.CHANGES, ExitCode.OK)
_AT_ONCE = 16

# Each verdict's colour, the worst first.
_VERDICTS = {
    "blocked": "red",
    "error": "red",
    "at-risk": "yellow",
    "incomplete": "yellow",
    "safe": "green",
    "unchanged": "dim",
    "healthy": "dim",
    "current": "dim",
}
_SMALLEST_PAGE = 4000

# By context: the answer, or what prevented one.
Answers = Mapping[str, Answer | CrdsafeError]


def worst_exit_code(answers: Answers[Answer], exit_code: Callable[[Answer], int]) -> int:
    codes = (ExitCode.ERROR if isinstance(a, CrdsafeError) else exit_code(a) for a in answers.values())
    return min(codes, key=_WORST_FIRST.index)


def every_context(invocation: Invocation) -> list[str]:
    if names := [name for name in context_names(invocation.connection) if name]:
        return names
    raise InputError("the kubeconfig has no context", "Set KUBECONFIG, or pass --kubeconfig.")


def ask_each(
    invocation: Invocation, contexts: Sequence[str], ask: Callable[[Invocation], Answer]
) -> Answers[Answer]:
    """A cluster that fails does not stop the others."""
    futures: dict[str, Future[Answer | CrdsafeError]] = {context: Future() for context in contexts}
    turn = Semaphore(_AT_ONCE)

    def settle(context: str) -> None:
        aimed = replace(invocation, connection=replace(invocation.connection, context=context))
        with turn:
            try:
                futures[context].set_result(ask(aimed))
            except CrdsafeError as error:
                futures[context].set_result(error)
            except BaseException as fault:
                futures[context].set_exception(fault)

    for context in futures:
        # Not an executor, whose threads would have Ctrl-C wait out a cluster that does not answer.
        Thread(target=settle, args=(context,), daemon=True).start()
    return {context: future.result() for context, future in futures.items()}


@frozen
class ClusterReport:
    verdict: str
    summary: str
    text: Callable[[Style], str]
    data: Callable[[], Json | None]
    page: Callable[[Style], Page]
    # Whether the verdict says it all.
    quiet: bool = False
    error: CrdsafeError | None = None


def outcome_report(outcome: Outcome) -> ClusterReport:
    plan = outcome.plan
    return ClusterReport(
        plan.verdict,
        verdict_text(outcome, untouched=""),
        lambda style: plan_text(plan, style),
        lambda: outcome_data(outcome),
        lambda style: markdown.outcome_page(outcome, style),
        quiet=plan.verdict is Verdict.UNCHANGED and not (plan.findings or plan.unchecked),
    )


class FleetReport:
    def __init__(self, answers: Answers[Answer], report: Callable[[Answer], ClusterReport]) -> None:
        self._clusters = {
            context: _error_report(context, answer) if isinstance(answer, CrdsafeError) else report(answer)
            for context, answer in answers.items()
        }
        self._worst_first = sorted(self._clusters.items(), key=lambda c: list(_VERDICTS).index(c[1].verdict))

    @property
    def _verdict(self) -> str:
        return self._worst_first[0][1].verdict

    @property
    def _tally(self) -> str:
        counts = Counter(report.verdict for _, report in self._worst_first)
        shares = (f"{n:,} {'not checked' if label == 'error' else label}" for label, n in counts.items())
        return f"{counted(len(self._clusters), 'cluster')}: {', '.join(shares)}."

    def _detailed(self, style: Style) -> dict[str, ClusterReport]:
        return {context: report for context, report in self._worst_first if style.verbose or not report.quiet}

    def text(self, style: Style) -> str:
        rows = ((context, (r.summary, _VERDICTS[r.verdict])) for context, r in self._worst_first)
        lines = aligned(rows, style)
        details = "".join(report.text(style) for report in self._detailed(style).values())
        return details + "\n".join([*lines, "", style.paint(self._tally, _VERDICTS[self._verdict])]) + "\n"

    def data(self) -> Json:
        clusters = [
            {
                "context": context,
                "verdict": report.verdict,
                "report": report.data(),
                "error": report.error and {"message": report.error.problem, "remedy": report.error.next_step},
            }
            for context, report in self._clusters.items()
        ]
        return {"apiVersion": API_VERSION, "verdict": self._verdict, "clusters": clusters}

    def page(self, style: Style) -> Page:
        rows = ((markdown.code(context), markdown.prose(r.summary)) for context, r in self._worst_first)
        verdicts, detailed = markdown.table(("Context", "Verdict"), rows), self._detailed(style)
        room = markdown.PAGE_LIMIT - len(verdicts.render(markdown.PAGE_LIMIT // 2).encode()) - _SMALLEST_PAGE
        share = max(room // max(len(detailed), 1), _SMALLEST_PAGE)
        pages = [r.page(style).render(share, f"#### {markdown.code(name)}: ") for name, r in detailed.items()]
        return Page(self._tally, [verdicts, Block(pages)])


def _error_report(context: str, error: CrdsafeError) -> ClusterReport:
    return ClusterReport(
        "error",
        "Not checked.",
        lambda style: f"{style.paint(f'Context {context}', 'bold')}\n\n{error_text(error)}\n",
        lambda: None,
        lambda style: Page("Not checked.", [markdown.paragraph(markdown.error_line(error))]),
        error=error,
    )
