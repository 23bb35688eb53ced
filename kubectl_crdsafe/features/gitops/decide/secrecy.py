"""Keeps secret values out of reports, though a chart may put them in a name or an error."""

import base64
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from kubectl_crdsafe.core.model.findings import AffectedObject, Finding
from kubectl_crdsafe.core.model.plan import Plan
from kubectl_crdsafe.errors import CrdsafeError, HelmError
from kubectl_crdsafe.kube.objects import ObjectName

_WITHHELD = "(withheld)"
# A shorter one turns up inside other words by chance.
_DISTINCTIVE = 8


def leaves(value: Any) -> Iterator[str]:
    """The strings in a tree of values, and the numbers that are long enough to be a secret."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif isinstance(value, str) or (type(value) is int and value > 9999):
        yield str(value)


def without_helms_words(error: CrdsafeError) -> CrdsafeError:
    """A template can fail with a value in any encoding, so only the place of the failure is kept."""
    if not (isinstance(error, HelmError) and error.output and error.problem.startswith("cannot render")):
        return error
    place = re.search(r"[\w./-]*templates/[\w./-]+(:\d+)?", error.problem)
    return HelmError(
        "cannot render the chart" + (f" at {place[0]}" if place else ""),
        "Helm's words are withheld, as they may quote a secret value. Run helm template to see them.",
    )


def scrubbed(plan: Plan, secrets: Collection[str]) -> Plan:
    """The names of CRDs stay, since waivers go by them."""
    spellings = {text for secret in secrets for text in _spellings(secret) if text}
    if not spellings:
        return plan
    names = {entry.name for entry in plan.crds} | {finding.crd for finding in plan.findings}
    words = sorted(spellings | names - {""}, key=len, reverse=True)
    pattern = re.compile(
        "|".join(re.escape(w) if len(w) >= _DISTINCTIVE else rf"(?<!\w){re.escape(w)}(?!\w)" for w in words)
    )

    def clean(text: str) -> str:
        return pattern.sub(lambda found: found[0] if found[0] in names else _WITHHELD, text)

    def clean_object(found: AffectedObject) -> AffectedObject:
        name = ObjectName(clean(found.name.namespace), clean(found.name.name))
        return replace(found, name=name, path=clean(found.path))

    def clean_finding(finding: Finding) -> Finding:
        return replace(
            finding,
            message=clean(finding.message),
            remedy=clean(finding.remedy),
            path=clean(finding.path),
            rewrite=clean(finding.rewrite),
            objects=tuple(map(clean_object, finding.objects)),
        )

    heading = plan.heading
    return replace(
        plan,
        heading=replace(
            heading, release=clean(heading.release), before=clean(heading.before), after=clean(heading.after)
        ),
        crds=tuple(replace(entry, note=clean(entry.note)) for entry in plan.crds),
        findings=tuple(map(clean_finding, plan.findings)),
        unchecked=tuple(
            replace(gap, reason=clean(gap.reason), path=clean(gap.path)) for gap in plan.unchecked
        ),
    )


def _spellings(secret: str) -> set[str]:
    secret = secret.strip()
    return {secret, secret.lower(), secret.upper(), base64.b64encode(secret.encode()).decode()}
