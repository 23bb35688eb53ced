"""The JSON Schema of a policy file. `make docs` publishes it as docs/policy.schema.json."""

from kubectl_crdsafe.kube.objects import Json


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
    ),
}
