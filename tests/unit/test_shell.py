"""Which shell is spelled for, and the spellings. tests/e2e/cli/test_powershell.py runs them."""

import copy
import re
import sys
from pathlib import Path

import pytest

import kubectl_crdsafe
from kubectl_crdsafe.core.advice import values_of
from kubectl_crdsafe.shell import in_turn, spell

EITHER = "$(if ($PSNativeCommandArgumentPassing -in 'Standard','Windows') {{ {} }} else {{ {} }})"


@pytest.mark.parametrize(
    ("platform", "variables", "expected"),
    [
        ("linux", {}, "a,b"),
        ("darwin", {}, "a,b"),
        ("win32", {}, "'a,b'"),
        ("win32", {"MSYSTEM": "MINGW64"}, "a,b"),
        ("win32", {"CRDSAFE_SHELL": "posix"}, "a,b"),
        ("win32", {"CRDSAFE_SHELL": "PowerShell", "MSYSTEM": "MINGW64"}, "'a,b'"),
        ("linux", {"CRDSAFE_SHELL": "powershell"}, "'a,b'"),
    ],
)
def test_the_shell_is_the_platforms_unless_another_is_known(monkeypatch, platform, variables, expected):
    with monkeypatch.context() as patched:
        patched.setattr(sys, "platform", platform)
        patched.setattr("os.environ", variables)
        spelled = spell("a,b")
    assert spelled == expected


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("field-removed:widgets.example.com", "field-removed:widgets.example.com"),
        (r"--backup-dir=C:\backups", r"--backup-dir=C:\backups"),
        ("-out=plan.bin", "'-out=plan.bin'"),
        ("@fix.jq", "'@fix.jq'"),
        ("1.10", "'1.10'"),
        ("--", "'--'"),
        ("it's \u2019$x", "'it''s \u2019\u2019$x'"),
        ("", EITHER.format("''", "'\"\"'")),
        ('.a = "b c"', EITHER.format("'.a = \"b c\"'", "'.a = \\\"b c\\\"'")),
        ("C:\\a b\\", EITHER.format("'C:\\a b\\'", "'\"C:\\a b\\\\\"'")),
        # Windows PowerShell would split this one, however it is escaped.
        ('.a="b c"', EITHER.format("'.a=\"b c\"'", "throw 'This command needs PowerShell 7.3 or later.'")),
    ],
)
def test_a_word_for_powershell(monkeypatch, word, expected):
    monkeypatch.setenv("CRDSAFE_SHELL", "powershell")
    assert spell(word) == expected


@pytest.mark.parametrize(
    ("shell", "expected"), [("posix", "a && b && c"), ("powershell", "a; if ($?) { b; if ($?) { c } }")]
)
def test_commands_in_turn(monkeypatch, shell, expected):
    monkeypatch.setenv("CRDSAFE_SHELL", shell)
    assert in_turn("a", "b", "c") == expected


@pytest.mark.parametrize("shell", ["posix", "powershell"])
def test_a_flag_is_planned_with_its_own_value(monkeypatch, shell):
    monkeypatch.setenv("CRDSAFE_SHELL", shell)
    program = 'widgets.example.com=.spec.name = "it\'s"'
    flags = copy.deepcopy([spell("--migrate"), spell("--rewrite", program)])
    assert values_of(flags, "--rewrite") == [program]


def test_nothing_else_spells_for_a_shell():
    top = Path(kubectl_crdsafe.__file__).parents[1]
    sources = (path for name in ("kubectl_crdsafe", "helm_plugin") for path in (top / name).rglob("*.py"))
    posix_only = re.compile(r"""\bshlex\b|["}] && ["{]|\b(kubectl|helm|flux|git|terraform) .* && """)
    found = [p.name for p in sources if "cel" not in p.parts and posix_only.search(p.read_text("utf-8"))]
    assert found == ["shell.py"]
