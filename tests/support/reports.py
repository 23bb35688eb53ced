"""Holds JSON reports to the published schema."""

import json
import re
from functools import cache
from pathlib import Path

import jsonschema_rs

SCHEMA = Path(__file__).parents[2] / "docs" / "report.schema.json"
_SHAPES = {
    "guarded": "guardStatus",
    "withoutCrds": "outdated",
    "clusters": "clusters",
    "rules": "rules",
    "unreadable": "backups",
    "steps": "plan",
}


def is_report(text):
    return text.startswith('{\n  "apiVersion": "crdsafe/')


def check_json(report, *, closed=False):
    """The schema lets fields be added. With `closed`, one that it does not describe fails too."""
    shape = next((name for key, name in _SHAPES.items() if key in report), "status")
    faults = [f"{e.instance_path}: {e.message[:300]}" for e in _validator(shape, closed).iter_errors(report)]
    assert not faults, f"this report does not match {SCHEMA.name}: {faults[:5]}"
    assert _validator(None, closed).is_valid(report)


@cache
def _validator(shape, closed):
    """For one shape, so that a fault is named, or for the whole schema."""

    def close(node):
        return node | {"additionalProperties": False} if closed and "properties" in node else node

    schema = json.loads(SCHEMA.read_text(), object_hook=close)
    if shape:
        schema = {"$defs": schema["$defs"], "$ref": f"#/$defs/{shape}"}
    return jsonschema_rs.Draft202012Validator(schema, validate_formats=True)


def check_next_steps(out, err):
    """Every block says what to do. Each rule fires in some test, so this holds them all to that."""
    for finding in json.loads(out).get("findings", ()) if is_report(out) else ():
        assert finding["severity"] != "block" or finding["waived"] or finding["remedy"], finding
    for rest in re.findall(r"^Blocked by \d+ finding.*\n((?:.*\n)*)", out + err, re.MULTILINE):
        assert rest.removeprefix("First:").strip(), out + err
