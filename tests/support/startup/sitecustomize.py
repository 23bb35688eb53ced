"""Notes the rule of each finding that the product makes. Python runs this first, as it is on PYTHONPATH.

It imports nothing that Python has not loaded already, since some tests watch what a command imports.
"""

import builtins
import os
import sys

FOLDER_VARIABLE = "FIRED_RULES_FOLDER"
_PRODUCT = ("kubectl_crdsafe.", "helm_plugin.")


def watch_findings(note):
    """Calls `note` with a rule's ID whenever it fires. It must come before `Finding` is imported."""
    build = builtins.__build_class__

    def build_watched(*arguments, **options):
        made = build(*arguments, **options)
        if arguments[1] == "Finding" and made.__module__.startswith(_PRODUCT):
            builtins.__build_class__ = build
            _watch(made, note)
        return made

    builtins.__build_class__ = build_watched


def _watch(finding_class, note):
    """`dataclass` has yet to see the class, so the `__init__` that it writes will call this."""
    own = getattr(finding_class, "__post_init__", lambda _: None)

    def post_init(finding):
        own(finding)
        if _is_fired(finding, sys._getframe(2)):
            note(finding.rule.id)

    finding_class.__post_init__ = post_init


def _is_fired(finding, maker):
    while maker.f_globals.get("__name__") == "dataclasses":
        # The product also copies findings that a test built, such as to waive them.
        if maker.f_locals["obj"].rule.id == finding.rule.id:
            return False
        maker = maker.f_back
    return maker.f_globals.get("__name__", "").startswith(_PRODUCT)


def _leave_file(rule_id):
    """At once, as the command may be killed. Empty, as it may have no room to write."""
    os.close(os.open(f"{_folder}/{rule_id}", os.O_CREAT, 0o600))


if __name__ == "sitecustomize" and (_folder := os.environ.get(FOLDER_VARIABLE)):
    watch_findings(_leave_file)
