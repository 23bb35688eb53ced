"""Makes a `Policy` of the options that the commands and the Python API share.

Flags add to the file that `--policy` names. `make docs` publishes that file's JSON Schema as
docs/policy.schema.json.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Literal, TypedDict

from kubectl_crdsafe.codec.yaml_load import load_documents, to_utf8
from kubectl_crdsafe.core.findings import Severity
from kubectl_crdsafe.core.plan import DIGEST_LENGTH
from kubectl_crdsafe.core.policy import Policy, Rewrite, Waiver, checked_waiver, parse_waiver
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.objects import Json, format_path

_FORM = (
    "A policy has failOn, exclude, allow (a list of rule, crd, path, reason, and expires as YYYY-MM-DD), "
    "rewrites (a list of crd and jq) and sources (a list of release and chart)."
)
Names = str | Sequence[str]


def _record(required: list[str], **properties: Json) -> Json:
    return {"type": "object", "additionalProperties": False, "required": required, "properties": properties}


def _text(description: str, **constraints: str) -> Json:
    return {"description": description, "type": "string", "pattern": r"\S", **constraints}


def _list_of(item: Json) -> Json:
    # A key whose last entry has been deleted is null.
    return {"type": ["array", "null"], "items": item}


_WAIVER = _record(
    ["rule", "reason"],
    rule=_text("A rule's ID, as `explain` lists them."),
    crd=_text("A CRD's full name. Without it, the waiver is for every CRD."),
    path=_text("Just as a finding gives it, such as .spec.ports[*].name. Without it, for every path."),
    reason=_text("Why this is acceptable. Reports show it."),
    expires=_text("The last day on which it counts, in UTC.", format="date", pattern="^[1-9]"),
)
_REWRITE = _record(
    ["crd", "jq"],
    crd=_text("A CRD's full name."),
    jq=_text("A jq program for those of its objects that the change would hurt."),
)
_SOURCE = _record(
    ["release", "chart"],
    release=_text("A release, as NAME or NAMESPACE/NAME."),
    chart=_text("Where `outdated` finds its chart: REPO/NAME, an oci:// reference or a repository's URL."),
)
POLICY_SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "title": "A file for crdsafe's --policy",
    **_record(
        [],
        apiVersion={"const": "crdsafe/v1"},
        kind={"const": "Policy"},
        failOn={"description": "The severity that blocks.", "enum": ["block", "warn"]},
        exclude=_list_of(_text("A glob for the names of CRDs to leave alone.")),
        allow=_list_of(_WAIVER),
        rewrites=_list_of(_REWRITE),
        sources=_list_of(_SOURCE),
    ),
}


class PolicyOptions(TypedDict, total=False):
    """Each key is a keyword of the Python API, and the name under which click hands over a flag."""

    allow: Names
    exclude: Names
    fail_on: Literal["block", "warn"]
    backup_scope: Literal["all", "needed"]
    policy: str | Path | None
    expect_plan: str | None
    rewrite: Names


def policy_of(options: PolicyOptions) -> Policy:
    flags = Policy(
        tuple(map(parse_waiver, listed(options.get("allow", ())))),
        listed(options.get("exclude", ())),
        Severity(_one_of("fail_on", options.get("fail_on", "block"), "block", "warn")),
        _one_of("backup_scope", options.get("backup_scope", "all"), "all", "needed") == "all",
        expected_plan=_digest(options.get("expect_plan")),
        rewrites=tuple(map(parse_rewrite, listed(options.get("rewrite", ())))),
        flags=tuple(_spelled(options)),
    )
    path = options.get("policy")
    return flags.added_to(_read_policy(Path(path))) if path else flags


def _spelled(options: PolicyOptions) -> Iterator[str]:
    given: Json = dict(options)
    for flag in "policy", "allow", "exclude", "rewrite":
        yield from (f"--{flag}={value}" for value in listed(given.get(flag) or ()))
    if given.get("fail_on") == "warn":
        yield "--fail-on=warn"
    if given.get("backup_scope") == "needed":
        yield "--backup=needed"


def _read_policy(path: Path) -> Policy:
    document = _document(path)
    return Policy(
        tuple(_waiver(entry, f"{path}: .allow[{n}]") for n, entry in enumerate(document.get("allow") or ())),
        tuple(document.get("exclude") or ()),
        Severity(document.get("failOn", "block")),
        rewrites=tuple(Rewrite(**entry) for entry in document.get("rewrites") or ()),
        sources={entry["release"]: entry["chart"] for entry in document.get("sources") or ()},
    )


def _document(path: Path) -> Json:
    # Imported late, since most commands are given no policy file.
    import jsonschema_rs

    try:
        documents = load_documents(path.read_bytes(), str(path))
    except OSError as error:
        problem = f"cannot read the policy {path}: {error.strerror}"
        raise InputError(problem, "Check --policy, or CRDSAFE_POLICY.") from None
    if len(documents) != 1:
        raise InputError(f"{path} holds {len(documents)} YAML documents, and a policy is one", _FORM)
    validator = jsonschema_rs.Draft202012Validator(POLICY_SCHEMA, validate_formats=True, mask="it")
    for fault in validator.iter_errors(documents[0]):
        place = format_path(tuple(fault.instance_path))
        raise InputError(f"{path} is not a valid policy: at {place}, {fault.message}", _FORM)
    document: Json = documents[0]
    return document


def _waiver(entry: Json, origin: str) -> Waiver:
    expires = date.fromisoformat(entry["expires"]) if "expires" in entry else None
    expired = bool(expires and expires < datetime.now(UTC).date())
    waiver = Waiver(entry["rule"], entry.get("crd"), entry.get("path"), entry["reason"], expires, expired)
    try:
        return checked_waiver(waiver)
    except InputError as error:
        raise InputError(f"{origin}: {error.problem}", error.next_step) from None


def _digest(given: str | None) -> str | None:
    """An empty one is a pipeline's unset variable, and must not turn the check off."""
    if given is not None and not re.fullmatch(f"[0-9a-f]{{{DIGEST_LENGTH}}}", given):
        advice = f"Give the {DIGEST_LENGTH} characters that follow `plan` in the heading of a report."
        raise InputError(f"--expect-plan {given!r} is not the digest of a plan", advice)
    return given


def parse_rewrite(given: str) -> Rewrite:
    crd, _, program = given.partition("=")
    if not (re.fullmatch(r"[\w-][\w.-]*", crd) and program.strip()):
        example = "For example: --rewrite 'widgets.example.com=.spec.new = .spec.old | del(.spec.old)'"
        raise InputError("--rewrite takes CRD=JQ or CRD=@FILE", example)
    return Rewrite(crd, jq_text(program), one_off=True)


def jq_text(given: str) -> str:
    """A program, or with `@` before it, the file that holds one."""
    if not given.startswith("@"):
        return given
    file = given[1:]
    try:
        content = Path(file).expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}", "Check the path.") from None
    except RuntimeError:
        raise InputError(f"cannot read {file}: there is no such home folder", "Check the path.") from None
    return to_utf8(content, file).decode().replace("\r\n", "\n").strip()


def listed(given: str | Path | Sequence[str | Path]) -> tuple[str, ...]:
    """A lone string is one item, and not a sequence of letters."""
    return (str(given),) if isinstance(given, str | Path) else tuple(map(str, given))


def _one_of(name: str, value: str, *choices: str) -> str:
    if value not in choices:
        raise InputError(f"{name} cannot be {value!r}", f"Give one of: {', '.join(choices)}.")
    return value
