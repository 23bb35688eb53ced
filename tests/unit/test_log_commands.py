import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kubectl_crdsafe.clients.relay import Relay
from kubectl_crdsafe.codec.yaml_dump import dump_documents
from kubectl_crdsafe.core.report.data import annotations
from kubectl_crdsafe.core.report.markdown import PAGE_LIMIT, Page, bullets, code
from kubectl_crdsafe.log_commands import defused
from tests.support.builders import STRING, crd, obj
from tests.support.job_log import COMMANDS, obeyed


def run(*command, **env):
    done = subprocess.run(command, capture_output=True, env={"KUBECONFIG": os.devnull, **env})
    return done.stdout.decode(), done.stderr.decode()


def crdsafe(*arguments, **env):
    return run(Path(sys.executable).with_name("kubectl-crdsafe"), *arguments, **env)


@pytest.mark.parametrize("text", COMMANDS)
def test_a_command_is_defused(text):
    assert obeyed(text)
    assert obeyed(defused(text)) == []


@pytest.mark.parametrize("text", ["### crdsafe", "::1", "::/0", "arn:aws:iam::aws:policy", "#[a] ## [b]"])
def test_other_text_is_left_alone(text):
    assert defused(text) == text


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([*"#[:\\\"' \t\r\n\x85\xa0\ufeffa", "##", "::", "vso"])).map("".join))
def test_no_mix_of_marks_is_obeyed_or_changes_its_meaning(text):
    assert defused(defused(text)) == defused(text)
    as_json, as_yaml = defused(json.dumps({text: text}, indent=2)), dump_documents([{text: text}])
    assert obeyed(defused(text)) == obeyed(as_json) == obeyed(as_yaml) == []
    assert json.loads(as_json) == yaml.safe_load(as_yaml) == {text: text}


@pytest.mark.parametrize("command", [["export", "-f"], ["protect", "-f"]])
def test_printed_manifests_keep_their_meaning(tmp_path, command):
    manifest = crd(spec=obj(**{text: {**STRING, "description": text} for text in COMMANDS}))
    (path := tmp_path / "crd.json").write_text(json.dumps(manifest))
    out, err = crdsafe(*command, path)
    assert obeyed(out + err) == []
    assert yaml.safe_load(out)["spec"] == manifest["spec"]


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
@pytest.mark.parametrize("words", [["export", "-f"], ["version"]], ids=["error", "usage"])
def test_an_error_that_names_a_file_is_not_obeyed(words, encoding):
    _, err = crdsafe(*words, "\n".join(["a", *COMMANDS]), PYTHONIOENCODING=encoding)
    assert "made-up" in err
    assert obeyed(err) == []


def test_whatever_a_command_prints_or_raises_is_not_obeyed():
    program = f"""if True:
        import click
        from kubectl_crdsafe.cli.host import KUBECTL, run_plugin

        @click.command()
        def careless():
            for text in {COMMANDS!a}:
                print(text)
                click.echo(text, err=True)
            raise RuntimeError({"".join(COMMANDS)!a})

        run_plugin(careless, KUBECTL, [])"""
    out, err = run(sys.executable, "-c", program)
    assert (out.count("made-up"), err.count("made-up")) == (len(COMMANDS), 2 * len(COMMANDS))
    assert obeyed(out) == obeyed(err) == []


def test_a_combining_character_cannot_hide_where_an_annotations_properties_end():
    report = {"verdict": "safe", "unchecked": [{"crd": "a\u0600", "reason": "\u0301,file=other::b"}]}
    assert annotations(report).splitlines()[0] == r"::notice title=Not checked a\u0600::\u0301,file=other::b"


def test_a_comment_still_fits_once_it_is_defused():
    page = Page("title", [bullets([code("##[" * 300)] * 100)]).render()
    assert PAGE_LIMIT / 2 < len(defused(page).encode()) <= PAGE_LIMIT


def test_a_programs_output_is_relayed_as_it_comes_and_a_command_in_halves_is_defused(tmp_path, capfdbinary):
    # It goes on only once its first line has reached the log, which is this process's stdout.
    program = r"""if True:
        import os, sys, time
        os.write(1, b"first \xff\na #")
        deadline = time.monotonic() + 30
        while not os.fstat(int(sys.argv[1])).st_size:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        os.write(1, b"#[error]b")
        os.write(2, b"::error::c\n")
        sys.exit(7)"""
    with Relay() as relay, os.fdopen(os.dup(1)) as log:
        stdout, stderr = relay.streams(tmp_path)
        command = [sys.executable, "-c", program, str(log.fileno())]
        process = subprocess.Popen(command, stdout=stdout, stderr=stderr, pass_fds=[log.fileno()])
        assert relay.wait(process) == 7
    assert capfdbinary.readouterr() == (b"first \xff\na #\\u0023[error]b", b"\\u003a:error::c\n")
