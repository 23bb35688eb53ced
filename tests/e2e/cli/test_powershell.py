"""Printed commands, pasted into the real PowerShell.

It runs in both of its ways of passing words to a program. `Legacy` is that of Windows PowerShell 5.1, but for
the two details that `_as_5_1_passes` models, since 5.1 itself runs only on Windows.
"""

import json
import os
import random
import re
import subprocess
import sys

import pytest

from kubectl_crdsafe.shell import in_turn, spell
from tests.support import binaries
from tests.support.builders import INTEGER, obj, version
from tests.support.shop import WIDE

pytestmark = pytest.mark.long

QUIET = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
PIECES = [
    *"'\"\\ \t\n`$@,;:.=-+*?~#&|<>(){}[]%!^/",
    *"\u2018\u2019\u201a\u201b\u201c\u201d\u2013\u2014\u00a0\u00e9\u6771",
    *("--", "-x", "--flag", "a", "b.c", "C:", "1", "0x10", "1kb", "1.10", "$env:HOME", "$(1)", "%PATH%"),
    *('"', " ", "\\", "a") * 4,
]
PORT = INTEGER | {"description": "The highest port that the widget listens on."}
ECHO = "#!/bin/sh\nprintf '%s\\0' \"$@\"\necho '<end>'\n"


@pytest.fixture(params=["Standard", "Legacy"])
def passing(request):
    return request.param


def pwsh(folder, passing, script):
    file = folder / "pasted.ps1"
    file.write_text(f"$global:PSNativeCommandArgumentPassing = '{passing}'\n{script}\n", "utf-8")
    return (
        binaries.from_conda_forge("powershell", "7", "pwsh"),
        "-NoProfile",
        "-NonInteractive",
        "-File",
        file,
    )


@pytest.fixture
def run(tmp_path, passing, monkeypatch):
    monkeypatch.setenv("CRDSAFE_SHELL", "powershell")
    (tmp_path / "words").write_text(ECHO)
    (tmp_path / "words").chmod(0o755)

    def output_of(script):
        env = {"PATH": os.defpath, "HOME": str(tmp_path), "LANG": "C.UTF-8", **QUIET}
        done = subprocess.run(pwsh(tmp_path, passing, script), cwd=tmp_path, env=env, capture_output=True)
        assert not done.stderr
        return done.stdout.decode()

    return output_of


@pytest.fixture
def paste(sh, passing):
    sh.env |= {"CRDSAFE_SHELL": "powershell", **QUIET}
    return lambda line: sh.run(*pwsh(sh.home, passing, f"{line}\nexit $LASTEXITCODE"))


def generated_words(count):
    rng = random.Random(1)
    return [*PIECES, "", "--%", *("".join(rng.choices(PIECES, k=rng.randint(2, 7))) for _ in range(count))]


def test_a_word_arrives_whole_or_nothing_runs(run, passing):
    words = generated_words(1200)
    lines = (f"try {{ {spell('./words', word, 'last')} }} catch {{ 'refused<end>' }}" for word in words)
    arrived = dict(zip(words, run("\n".join(lines)).split("<end>\n")[:-1], strict=True))
    refused = {word for word in words if arrived[word] == "refused"}
    assert {w: arrived[w] for w in words if w not in refused and arrived[w] != f"{w}\0last\0"} == {}
    beyond_legacy = {w for w in refused if passing == "Legacy" and '"' in w and re.search(r"\s", w)}
    assert refused - beyond_legacy == {"--%"}
    assert len(refused) < len(words) / 10


def _as_5_1_passes(text):
    """It counts escaped quotes too, and does not double a backslash before the quote that it adds."""
    return f'"{text}"' if re.search(r"\s", "".join(text.split('"')[::2])) else text


@pytest.mark.parametrize("passing", ["Legacy"])
def test_windows_powershell_would_pass_the_same_words(run):
    """PowerShell evaluates each spelling as 5.1 does, and .NET splits the command line as Windows does."""
    words = [word for word in generated_words(1200) if "throw" not in spell(word) and spell(word) != word]
    values = ",".join(map(spell, words))
    script = f"Remove-Variable PSNativeCommandArgumentPassing -Scope Global\nConvertTo-Json @({values})"
    line = " ".join(map(_as_5_1_passes, json.loads(run(script))))
    literal = re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", line)
    said = run(f"[Diagnostics.Process]::Start('./words', '{literal}').WaitForExit()")
    assert said.split("\0")[:-1] == words


@pytest.mark.parametrize(("middle", "expected"), [("true", "ac"), ("false", "a")])
def test_a_chain_stops_at_a_failure(run, middle, expected):
    exits = spell(sys.executable, "-c", f"exit({int(middle == 'false')})")
    assert run(in_turn("./words a", f"& {exits}", "./words c")).replace("\0<end>\n", "") == expected


def test_the_offered_rewrite_and_its_undo(shop, paste):
    # Only a quoted name reaches this field in jq.
    shop.sh.apply(shop.crd(obj(**{"max-port": PORT})))
    shop.create(spec={"max-port": 80})
    source = shop.sh.write("Ann's $new, crds.yaml", shop.crd(obj(maxPort=PORT)))
    flags = "--backup-dir", "my backups; (old)", "--yes"
    offer = shop.sh.crdsafe("apply", "-f", source, *flags, expect=3).out.splitlines()[-1]
    assert '"max-port"' in offer

    undo = re.search(r"kubectl crdsafe restore .*", paste(offer).out)[0]
    assert (shop.fields, shop.get()["spec"]) == ({"maxPort"}, {"maxPort": 80})

    paste(f"{undo} --yes")
    assert (shop.fields, shop.get()["spec"]) == ({"max-port"}, {"max-port": 80})


def test_a_printed_patch(shop, paste):
    shop.sh.apply(shop.crd(versions=[version("v1", WIDE), version("v2", storage=False)]))
    shop.create(spec={"colour": "red"})
    shop.sh.apply(shop.crd(versions=[version("v1", WIDE, served=False), version("v2", storage=False)]))
    said = shop.sh.crdsafe("backup", shop.name, expect=None)
    paste(re.search(r"kubectl patch crd .*", said.out + said.err)[0])
    assert shop.live["spec"]["versions"][0]["served"]
