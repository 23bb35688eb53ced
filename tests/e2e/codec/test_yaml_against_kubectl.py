"""Real kubectl reads each input too. It needs no cluster for that."""

import json
import os
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings

from kubectl_crdsafe.codec.yaml_dump import dump_documents
from kubectl_crdsafe.crds.manifests import parse_manifests
from tests.support import binaries
from tests.support.builders import widget
from tests.support.corpus import corpus_bytes
from tests.support.yaml_cases import REFUSED, SCALARS, STRUCTURES, json_values, plain_scalars

HEAD = "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: cart}\n"


def run_kubectl(data):
    return subprocess.run(
        [binaries.kubectl(), "label", "--local", "-f", "-", "-o", "json", "absent-"],
        input=data.encode() if isinstance(data, str) else data,
        capture_output=True,
        env={"KUBECONFIG": os.devnull},
        timeout=120,
    )


def go_integer(digits):
    """Go prints a large double without a point or an exponent."""
    return int(digits) if -(2**63) <= int(digits) < 2**63 else float(digits)


def read_by_kubectl(data):
    done = run_kubectl(data)
    assert done.returncode == 0, done.stderr
    manifests = json.loads(b"[%s]" % done.stdout.replace(b"\n}\n{", b"\n},{"), parse_int=go_integer)
    return [manifest["spec"] for manifest in manifests]


def read_by_us(data):
    return [document.manifest["spec"] for document in parse_manifests(data, "input")]


def exactly(values):
    return [json.dumps(value, sort_keys=True) for value in values]


def stream(specs):
    return "---\n".join(f"{HEAD}spec:{spec}\n" for spec in specs)


def seeded_examples(strategy, count):
    """Gathered first, so that one run of kubectl reads them all."""
    examples = []

    @settings(max_examples=count, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
    @given(strategy)
    def gather(example):
        examples.append(example)

    gather()
    assert len(examples) == count
    return examples


def test_the_listed_meanings_are_kubectls():
    cases = SCALARS | STRUCTURES
    assert exactly(read_by_kubectl(stream(f" {text}" for text in cases))) == exactly(cases.values())


@pytest.mark.parametrize("text", REFUSED)
def test_the_listed_refusals_are_kubectls(text):
    assert b"error parsing STDIN" in run_kubectl(stream([f" {text}"])).stderr


def test_generated_scalars_read_alike_as_values_and_as_keys():
    def too_large_for_a_key(text):
        [value] = read_by_us(stream([f" {text}"]))
        return isinstance(value, float) and 2**63 <= value <= 2**64

    scalars = seeded_examples(plain_scalars, 1000)
    keys = [text for text in scalars if text.lower() not in ("~", "null") and not too_large_for_a_key(text)]
    data = stream([*(f"\n  value: {text}" for text in scalars), *(f"\n  {text}: key" for text in keys)])
    assert exactly(read_by_us(data)) == exactly(read_by_kubectl(data))


def test_kubectl_reads_back_what_is_written():
    values = seeded_examples(json_values, 250)
    text = dump_documents({**widget(), "spec": value} for value in values)
    assert exactly(read_by_kubectl(text)) == exactly(values)


@pytest.mark.parametrize(
    "data",
    [
        f"{HEAD}spec: |\n  no final line break",
        f"---\n---\n{HEAD}spec: |+\n  kept\n\n--- # note\n{HEAD}spec: 2\n...\n---#\n{HEAD}spec: 3\n---",
        f"{HEAD}spec: |\n  é\n  two\n---\n{HEAD}spec: 2\n".replace("\n", "\r\n").encode("utf-16"),
        json.dumps(widget(spec=[1.0, 1e20, 2**63, 10**30, "😀"])) + json.dumps(widget()),
        f"{json.dumps(widget())}\n---\n{HEAD}spec: y\n",
    ],
    ids=["last line", "separators", "windows", "json", "json then yaml"],
)
def test_streams_read_alike(data):
    assert exactly(read_by_us(data)) == exactly(read_by_kubectl(data))


def test_real_crds_read_alike():
    data = corpus_bytes("kube-prometheus-stack/55.1.1.crds")
    assert exactly(read_by_us(data)) == exactly(read_by_kubectl(data))
