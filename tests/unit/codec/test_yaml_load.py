import codecs
import gc
import json

import orjson
import pytest

from kubectl_crdsafe.codec.yaml_load import load_documents
from kubectl_crdsafe.codec.yaml_tree import MAX_BYTES, MAX_DEPTH
from kubectl_crdsafe.errors import InputError
from tests.support.yaml_cases import REFUSED, SCALARS, STRUCTURES


def load(text):
    return load_documents(text, "in.yaml")


def refusal(text):
    with pytest.raises(InputError) as caught:
        load(text)
    assert caught.value.next_step
    return caught.value.problem


@pytest.mark.parametrize(("text", "value"), (SCALARS | STRUCTURES).items())
def test_a_value_reads_as_in_kubectl(text, value):
    assert json.dumps(load(f"a: {text}"), sort_keys=True) == json.dumps([{"a": value}], sort_keys=True)


@pytest.mark.parametrize(("text", "cause"), REFUSED.items())
def test_what_kubectl_refuses_is_refused_with_its_line(text, cause):
    problem = refusal(f"a: 1\n---\nb: 1\nc: {text}\n")
    assert problem.startswith("in.yaml, line 4: not valid YAML")
    assert cause in problem


def test_thousands_of_digits_are_a_string():
    assert load(f"a: {'9' * 5000}") == [{"a": "9" * 5000}]


def test_aliases_share_nothing():
    [document] = load("a: &a {list: [1]}\nb: *a\nc: {<<: *a}")
    document["a"]["list"].append(2)
    document["b"]["list"].append(3)
    assert document == {"a": {"list": [1, 2]}, "b": {"list": [1, 3]}, "c": {"list": [1]}}


CLEAN = "# note\nname: café 😀\ntext: |\n  one\n  two\n---\nsize: 1\n"


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        "\ufeff---\n" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        codecs.BOM_UTF16_LE + CLEAN.replace("\n", "\r\n").encode("utf-16-le"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        f"---\n---\n# only a comment\n--- # more\n{CLEAN}---\nnull\n---",
        CLEAN.replace("---", "...\n---#tight"),
        CLEAN.replace("---\n", "---\n\ufeff"),
        CLEAN.replace("size: 1", '{"size": 1}'),
    ],
)
def test_the_way_a_file_was_saved_does_not_matter(data):
    assert load(data) == [{"name": "café 😀", "text": "one\ntwo\n"}, {"size": 1}]


def test_the_last_line_counts_as_ended():
    assert load("a: |\n  text") == [{"a": "text\n"}]


@pytest.mark.parametrize("text", ["", "\n", "# nothing", "---\n---\n"])
def test_an_empty_stream_has_no_documents(text):
    assert load(text) == []


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("a: 1\n---b: 2\n", "in.yaml, line 2: not valid YAML: only a comment may follow ---"),
        ("a: 1\n...\nb: 2\n", "in.yaml, line 3: not valid YAML"),
        ("a: &a 1\n---\nb: *a\n", "in.yaml, line 3: not valid YAML: an alias has no anchor"),
        ("---\na:\n  b: 1\n c: 2\n", "in.yaml, line 4: not valid YAML"),
        ("a: 1\nb: 'open\nc: 2\n", "in.yaml, lines 2-3: not valid YAML"),
        ("a:\n\tb: 1\n", "in.yaml, line 2: not valid YAML: a tab"),
        ("a:\n  b: 1\n\tc: 1\n", "in.yaml, line 3: not valid YAML: a tab"),
        ("a:\xa01\nb: 1\n", "in.yaml, line 1: not valid YAML: a no-break space"),
        ("a: 1\nb:\xa01\n\nc: 1\n", "in.yaml, line 2: not valid YAML: a no-break space"),
        ("```yaml\na: 1\n```\n", "in.yaml, line 1: not valid YAML: a Markdown code fence"),
        ("a: 1\n<<<<<<< HEAD\nb: 1\n", "in.yaml, line 2: not valid YAML: a merge conflict marker"),
        ('{\n  // note\n  "a": 1\n}', "in.yaml, line 2: not valid JSON"),
        ('// note\n{\n  "a": 1\n}', "in.yaml, line 1: not valid YAML: a // comment"),
        ("a: 1\nb: [http:, https:]\n", "in.yaml, line 2: not valid YAML: found unexpected ':'"),
        ('{"a": 1}\n{"b":\n  [1', "in.yaml, line 3: not valid JSON"),
        ('{"a": 1}\n{"b": NaN}', "in.yaml, line 2: not valid JSON"),
        ("a: 1\nb: café".encode("latin-1"), "in.yaml, line 2: not UTF-8 text"),
        ("a: 1\nb: \ud800", "in.yaml, line 2: not UTF-8 text"),
        ("a: 1".encode("utf-16")[:-1], "in.yaml, line 1: not UTF-16 text"),
        ("a: 1".encode("utf-16-le"), "in.yaml, line 1: not valid YAML"),
        ("a: !<%ed%a0%80> 1", "in.yaml, line 1: not valid YAML"),
        ("a: 1\rb: 2\rc: [\r", "in.yaml, line 1: not valid YAML"),
    ],
)
def test_broken_text_is_refused_with_its_place(text, start):
    assert refusal(text).startswith(start)


def test_json_values_may_follow_each_other():
    text = '{"a": "é}{"}{"b": "\\ud83d\\ude00"}\n\n{"c": {}}\n'
    assert load(text) == [{"a": "é}{"}, {"b": "😀"}, {"c": {}}]


def test_json_numbers_get_the_same_types_as_yaml_numbers():
    [document] = load('{"a": [1.0, 1e3, 1.5, 9223372036854775808, true]}')
    assert repr(document["a"]) == repr([1, 1000, 1.5, 2.0**63, True])


def test_flow_yaml_is_not_mistaken_for_json():
    assert load('{"a": y, b: [1,], } # note') == [{"a": True, "b": [1]}]


NESTINGS = {
    "flow": lambda depth: "a: " + "[" * (depth - 1) + "]" * (depth - 1),
    "block": lambda depth: "- " * depth + "a",
    "json": lambda depth: '{"a":' * depth + "1" + "}" * depth,
    "json in a row": lambda depth: "{}" + '{"a":' * depth + "1" + "}" * depth,
    "alias": lambda depth: f"a: &a [[]]\nb: {'[' * (depth - 3)}*a{']' * (depth - 3)}",
}


@pytest.mark.parametrize("nest", NESTINGS.values(), ids=NESTINGS)
def test_nesting_is_bounded(nest):
    documents = load(nest(MAX_DEPTH))
    assert orjson.loads(orjson.dumps(documents)) == documents
    for depth in (MAX_DEPTH + 1, 200_000):
        assert refusal(nest(depth)) == "cannot read in.yaml: it nests deeper than the limit of 128 levels"


def alias_bomb(seed, levels):
    lines = [f"a{level + 1}: &a{level + 1} [{', '.join([f'*a{level}'] * 10)}]" for level in range(levels)]
    return "\n".join([f"a0: &a0 {seed}", *lines, ""])


@pytest.mark.parametrize(
    "text",
    [alias_bomb("{}", 20), alias_bomb("x" * 200_000, 3), "---\n".join([alias_bomb("x" * 100_000, 3)] * 2)],
    ids=["many values", "long strings", "spread over documents"],
)
def test_alias_expansion_is_bounded(text):
    assert refusal(text).startswith("cannot read in.yaml: its aliases expand past the limit")


def test_size_is_bounded():
    assert refusal(bytes(MAX_BYTES + 1)) == "cannot read in.yaml: it is larger than the limit of 128 MiB"


def test_the_garbage_collector_runs_again_after_an_error():
    refusal("a: [")
    assert gc.isenabled()
