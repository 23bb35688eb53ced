"""The options that the commands and the Python API share, and the requests that they stand for."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypedDict

from kubectl_crdsafe.codec.yaml_load import to_utf8
from kubectl_crdsafe.core.model.digest import DIGEST_LENGTH
from kubectl_crdsafe.core.model.findings import Severity
from kubectl_crdsafe.core.model.policy import Policy, Rewrite
from kubectl_crdsafe.core.rules.registry import parse_waiver
from kubectl_crdsafe.errors import InputError

Names = str | Sequence[str]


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
        rewrites=tuple(map(_rewrite, listed(options.get("rewrite", ())))),
    )
    if not (path := options.get("policy")):
        return flags
    # Imported late, with the schema validator that it needs.
    from kubectl_crdsafe.core.read.policy_file import read_policy

    return flags.added_to(read_policy(Path(path)))


def _digest(given: str | None) -> str | None:
    """An empty one is a pipeline's unset variable, and must not turn the check off."""
    if given is not None and not re.fullmatch(f"[0-9a-f]{{{DIGEST_LENGTH}}}", given):
        raise InputError(
            f"--expect-plan {given!r} is not the digest of a plan",
            f"Give the {DIGEST_LENGTH} characters that follow `plan` in the heading of a report.",
        )
    return given


def _rewrite(given: str) -> Rewrite:
    crd, _, program = given.partition("=")
    if not (re.fullmatch(r"[\w-][\w.-]*", crd) and program.strip()):
        raise InputError(
            "--rewrite takes CRD=JQ or CRD=@FILE",
            "For example: --rewrite 'widgets.example.com=.spec.new = .spec.old | del(.spec.old)'",
        )
    return Rewrite(crd, jq_text(program), one_off=True)


def jq_text(given: str) -> str:
    """A program, or with `@` before it, the file that holds one."""
    if not given.startswith("@"):
        return given
    try:
        return (
            to_utf8(Path(given[1:]).expanduser().read_bytes(), given[1:])
            .decode()
            .replace("\r\n", "\n")
            .strip()
        )
    except OSError as error:
        raise InputError(f"cannot read {given[1:]}: {error.strerror}", "Check the path.") from None


def listed(given: str | Path | Sequence[str | Path]) -> tuple[str, ...]:
    """A lone string is one item, and not a sequence of letters."""
    return (str(given),) if isinstance(given, str | Path) else tuple(map(str, given))


def _one_of(name: str, value: str, *choices: str) -> str:
    if value not in choices:
        raise InputError(f"{name} cannot be {value!r}", f"Give one of: {', '.join(choices)}.")
    return value
