"""A plan and its outcome as JSON. Fields may be added, but never renamed or removed.

The workflow commands by which GitHub Actions annotates a pull request are drawn from that JSON. The lines on
what became of each waiver serve the text and the Markdown reports alike.
"""

from collections.abc import Iterator

from kubectl_crdsafe.core.findings import AffectedObject, Finding
from kubectl_crdsafe.core.plan import CrdEntry, Outcome, Plan, WaiverState
from kubectl_crdsafe.core.report.style import printable
from kubectl_crdsafe.kube.objects import Json, ObjectName
from kubectl_crdsafe.log_commands import OwnCommands
from kubectl_crdsafe.words import some_of

API_VERSION = "crdsafe/v1"


def outcome_data(outcome: Outcome) -> Json:
    plan, error = outcome.plan, outcome.error
    left = [{"object": each.name, "heldBy": list(each.held_by)} for each in outcome.leftovers]
    return {
        "apiVersion": API_VERSION,
        "verdict": plan.verdict,
        "digest": plan.digest,
        "context": plan.heading.context or None,
        "kubernetes": plan.heading.kubernetes or None,
        "release": plan.heading.release or None,
        "crds": [_crd(entry) for entry in plan.crds],
        "findings": [finding_data(finding) for finding in (*outcome.findings, *plan.findings)],
        "unchecked": [vars(unchecked) for unchecked in plan.unchecked],
        "waivers": _waivers_data(plan),
        "steps": [
            {
                "action": step.action,
                "target": step.target,
                "description": step.describe(),
                "irreversible": step.irreversible,
                "status": _status(position, outcome),
            }
            for position, step in enumerate(plan.steps)
        ],
        "backups": [{"id": b.id, "path": b.path, "undo": b.undo_command} for b in outcome.backups],
        "count": (count := outcome.count)
        and {
            "objects": count.objects,
            "changedByOthers": count.changed_by_others,
            "hurt": count.hurt,
            "notCounted": count.not_counted,
        },
        "error": error and {"message": error.problem, "remedy": error.next_step},
        **({"terminating": left} if left else {}),
    }


def _status(position: int, outcome: Outcome) -> str:
    if position < outcome.done:
        return "done"
    return "failed" if outcome.error and position < outcome.done + outcome.unfinished else "planned"


def _crd(entry: CrdEntry) -> Json:
    return {
        "name": entry.name,
        "action": entry.action,
        "objectsChecked": entry.objects_checked,
        "descriptionsChanged": entry.descriptions_changed,
        "note": entry.note,
    }


def finding_data(finding: Finding) -> Json:
    return {
        "rule": finding.rule.id,
        "severity": finding.severity,
        "waived": finding.waived,
        "crd": finding.crd,
        "version": finding.version,
        "path": finding.path,
        "message": finding.message,
        "remedy": finding.advice,
        "rewrite": finding.rewrite,
        "objectCount": finding.object_count,
        "objects": [_object(found) for found in finding.objects],
        **({"file": finding.file, "line": finding.line} if finding.file else {}),
    }


def _object(found: AffectedObject) -> Json:
    optional = {"path": found.path, "effect": found.effect, "origin": found.origin}
    return {**vars(found.name), **{key: value for key, value in optional.items() if value}}


def _waivers_data(plan: Plan) -> list[Json]:
    return [
        {
            "rule": waiver.rule_id,
            "crd": waiver.crd or "",
            "path": waiver.path or "",
            "reason": waiver.reason,
            "expires": waiver.expires and waiver.expires.isoformat(),
            "state": state,
        }
        for waiver, state in plan.waiver_states.items()
    ]


def waiver_lines(plan: Plan, *, verbose: bool) -> list[str]:
    """A policy that several releases share has many unused waivers, so those take one line."""
    lines, unused = [], []
    for waiver, state in plan.waiver_states.items():
        if state is WaiverState.EXPIRED:
            lines.append(f"{waiver} expired after {waiver.expires}, and no longer counts")
        elif state is WaiverState.UNUSED:
            unused.append(waiver)
        elif waiver.reason:
            lines.append(f"{waiver} is used: {' '.join(waiver.reason.split())}")
    return [*lines, f"Unused: {some_of(unused, limit=len(unused) if verbose else 3)}"] if unused else lines


def annotations(report: Json) -> OwnCommands:
    """The worst first, since GitHub shows only the first few. Foreign text never starts a line."""
    lines = (*dict.fromkeys(_commands(report, "")), f"crdsafe: {report['verdict']}")
    return OwnCommands("".join(f"{line}\n" for line in lines))


def _commands(report: Json, context: str) -> Iterator[str]:
    for cluster in report.get("clusters", ()):
        if cluster["error"]:
            yield _command("error", {"title": cluster["context"]}, cluster["error"]["message"])
        yield from _commands(cluster["report"] or {}, cluster["context"])
    for finding in report.get("findings", ()):
        if finding["severity"] != "info":
            unwaived = "error" if finding["severity"] == "block" else "warning"
            level = "notice" if finding["waived"] else unwaived
            title = " ".join(filter(None, (context, finding["rule"], finding["crd"])))
            names = list(dict.fromkeys(ObjectName(o["namespace"], o["name"]) for o in finding["objects"]))
            total = max(finding["objectCount"], len(names))
            message = finding["message"] + (f": {some_of(names, total)}" if names else "")
            where = {key: str(finding[key]) for key in ("file", "line") if key in finding}
            yield _command(level, where | {"title": title}, message, *finding["remedy"].splitlines())
    for gap in report.get("unchecked", ()):
        yield _command("notice", {"title": f"Not checked {gap['crd']}".strip()}, gap["reason"])


def _command(level: str, properties: dict[str, str], *lines: str) -> str:
    def escaped(text: str) -> str:
        return printable(text).replace("%", "%25")

    settings = (f"{k}={escaped(v).replace(':', '%3A').replace(',', '%2C')}" for k, v in properties.items())
    head, message = ",".join(settings), "%0A".join(map(escaped, lines))
    # The runner overlooks a `::` that a combining character touches, and takes the message for properties.
    return f"::{level} {head[:-1]}{_in_ascii(head[-1:])}::{_in_ascii(message[:1])}{message[1:]}"


def _in_ascii(text: str) -> str:
    return text.encode("ascii", "backslashreplace").decode()
