import json

import pytest
import yaml
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from kubectl_crdsafe.codec.yaml_dump import dump_documents
from kubectl_crdsafe.codec.yaml_load import load_documents
from tests.support.job_log import COMMANDS, obeyed
from tests.support.yaml_cases import json_values


def test_documents_are_block_yaml_in_the_order_given():
    shared = {"size": 1.5, "tags": []}
    first = {"kind": "Widget", "items": [shared, shared], "text": "één\ntwee\n", "empty": None}
    assert dump_documents([first, {"long": "word " * 40 + "end"}]) == (
        "kind: Widget\n"
        "items:\n- size: 1.5\n  tags: []\n- size: 1.5\n  tags: []\n"
        "text: |\n  één\n  twee\n"
        "empty: null\n"
        "---\n"
        f"long: {'word ' * 40}end\n"
    )


def test_no_documents_are_no_text():
    assert dump_documents([]) == ""


@pytest.mark.parametrize(
    "text", ["y", "N", "=", "1e3", "0o17", "08", "1:30", "2024-01-02", "<<", "~", ".nan", ""]
)
def test_a_string_with_another_meaning_is_quoted(text):
    assert dump_documents([{"a": text}]) == f'a: "{text}"\n'


@pytest.mark.parametrize("text", COMMANDS)
def test_a_command_to_a_ci_runner_is_escaped_and_reads_back_exactly(text):
    documents = [{text: [text, f"one\n{text}\n"], "nested": {text: "::"}, text * 20: "a long key"}]
    dumped = dump_documents(documents)
    assert obeyed(dumped) == []
    assert load_documents(dumped, "dump") == list(yaml.load_all(dumped, yaml.CSafeLoader)) == documents


@settings(derandomize=True, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck))
@given(st.lists(st.fixed_dictionaries({"a": json_values}), max_size=3))
@example([{"a": "kept\n\n"}, {"a": "\n"}, {"a": "x\n...\n"}, {"a": "x\n---\ny"}, {"a": " indented\nless"}])
@example([{"a": {"<<": {"b": 1e21}, "y": 1e-7, "k" * 2000: "\ttab\nline"}}])
def test_what_is_written_reads_back_exactly(documents):
    text = dump_documents(documents)
    assert json.dumps(load_documents(text, "dump")) == json.dumps(documents)
    assert json.dumps(list(yaml.load_all(text, yaml.CSafeLoader))) == json.dumps(documents)
