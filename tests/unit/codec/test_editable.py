import copy
import json
import random
import re

import pytest

from kubectl_crdsafe.codec.editable import Editable
from kubectl_crdsafe.codec.yaml_load import load_documents
from kubectl_crdsafe.kube.values import same_json, value_at


def edit(text, wanted):
    data, refused = Editable(text.encode()).edited({(0,): load_documents(wanted, "")[0]})
    return None if refused else data.decode()


@pytest.mark.parametrize(
    ("text", "wanted", "result"),
    [
        ("a:   'x'  # why\nb: 010\n", "{a: z, b: 8}", "a:   'z'  # why\nb: 010\n"),
        ("a: &v x\nb: *v", "{a: z, b: z}", "a: &v z\nb: *v"),
        ("a: !!str &v x\nb: *v", "{a: z, b: z}", "a: !!str &v z\nb: *v"),
        ("a: &v !!str x # why\n", "{a: z}", "a: &v !!str z # why\n"),
        ("a: [!!str  x]\n", "{a: [z]}", "a: [!!str  z]\n"),
        ("a: !!str &v 1\n", "{a: 1}", "a: &v 1\n"),
        ("!!str &k old: 1\n", "{new: 1}", "!!str &k new: 1\n"),
        ("a: !!str &v |\n  x\n", '{a: "z\\n"}', "a: !!str &v |\n  z\n"),
        ("a: x\n", "{a: 'on'}", 'a: "on"\n'),
        ('# é🙂\n"old":  0x10 # why\nz: 1\n', "{z: 1, new: 16}", '# é🙂\n"new":  0x10 # why\nz: 1\n'),
        ("secs: 30 # why\nz: 1\n", "{z: 1, time: 30s}", "time: 30s # why\nz: 1\n"),
        (
            "s:\r\n    # above\r\n    old: 0x10 # after\r\n\r\n    z: 1\r\n",
            "{s: {z: 1, net: {port: 16}}}",
            "s:\r\n    net:\r\n        # above\r\n        port: 0x10 # after\r\n\r\n    z: 1\r\n",
        ),
        (
            "a:\n  b:\n    t: | # why\n      x\n\n      y\n  k: 1\nz: 1\n",
            '{a: {k: 1}, z: 1, t: "x\\n\\ny\\n"}',
            "a:\n  k: 1\nz: 1\nt: | # why\n  x\n\n  y\n",
        ),
        ("port: 80 # why\n", "{port: {number: 80}}", "port:\n  number: 80 # why\n"),
        ("l:\n- a: 1\n  b: 2\n- x # one\n- z # two\n", "{l: [{b: 2}, z]}", "l:\n- b: 2\n- z # two\n"),
        ("# all\na: 1\nb: 2\n", "{b: 2}", "# all\nb: 2\n"),
        ("s: # why\n  a: 1\n", "{s: {}}", "s: {} # why\n"),
        ("s: {a: 1,  b: 'x'}\n", "{s: {a: 1, c: {d: x}}}", "s: {a: 1,  c: {d: 'x'}}\n"),
        ("p: |-\n    a: 1\n  \n    b: 2\n", '{p: "a: 3\\n\\nb: 2"}', "p: |-\n    a: 3\n  \n    b: 2\n"),
        ("a: &m {x: 1}\nb:\n  <<: *m\n", "{a: {x: 1}, b: {x: 2}}", "a: &m {x: 1}\nb:\n  <<: *m\n  x: 2\n"),
        (
            '{\n\t"a": 1.50,\n\t"z": "\\ud83d\\ude42"\n}',
            "{z: 🙂, s: {b: 1.5}}",
            '{\n\t"s": {\n\t\t"b": 1.50\n\t},\n\t"z": "\\ud83d\\ude42"\n}',
        ),
        ("a: &v x\nb: *v\n", "{a: z, b: x}", None),
        ("z: 1\n# above\nold: 1\nold: 2\n", "{z: 1, s: {new: 2}}", None),
        ("l:\n- old: 1 # why\n  'old': 2\n", "{l: [{new: 2}]}", None),
        ("z: 1\n# above\nold: 1\nold: 2\n", "{z: 3, old: 2}", "z: 3\n# above\nold: 1\nold: 2\n"),
        ("a: &m {x: 1}\nb: {<<: *m, k: 1}\n", "{a: {x: 1}, b: {k: 1}}", None),
    ],
)
def test_an_edit_keeps_the_rest_or_is_refused(text, wanted, result):
    assert edit(text, wanted) == result


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_the_encoding_stays_and_so_do_documents_that_cannot_be_read(encoding):
    text = "\ufeff# é\na: {{ .x }}\n--- # two\na: &v 1\nb: *v\n---\n---\na: %s\n...\n"
    file = Editable((text % "old").encode(encoding))

    assert file.edited({(0, "a"): 2, (1, "a"): "new"}) == ((text % "new").encode(encoding), [(0, "a")])
    assert file.line_of((1, "a")) == 8


SCALARS = [
    "x",
    "a b",
    "on",
    "",
    "é🙂",
    "a: b",
    "a, b",
    "it's",
    "# no",
    "x\ny\n",
    1,
    80,
    1.5,
    True,
    None,
    "1e3",
]


def any_value(chance, depth):
    kind = chance.random()
    if depth and kind < 0.45:
        return {
            f"k{chance.randrange(10**6)}": any_value(chance, depth - 1) for _ in range(chance.randrange(4))
        }
    if depth and kind < 0.65:
        return [any_value(chance, depth - 1) for _ in range(chance.randrange(4))]
    return chance.choice(SCALARS)


def spell(chance, value, margin):
    """What follows a colon or a dash, as an untidy person might write it."""
    comment = chance.choice(["", "", f"  # c{chance.randrange(10**6)}"])
    if value == "x\ny\n" and chance.random() < 0.7:
        return f" |{comment}\n{margin}  x\n{margin}  y\n"
    if value in ("x", "a b", "a, b", "é🙂"):
        return " " + chance.choice([value, f"'{value}'", f'"{value}"']) + comment + "\n"
    if not (isinstance(value, dict | list) and value) or chance.random() < 0.2:
        return f" {json.dumps(value, ensure_ascii=False)}{comment}\n"
    margin += " " * chance.choice([2, 2, 4])
    text = comment + "\n"
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        text += chance.choice(["", "", "", "\n", f"{margin}# above\n", "# far\n"])
        below = spell(chance, member, margin)
        if isinstance(key, int) and re.match(rf"\n{margin}  \S", below):
            below = " " + below.lstrip()
        text += margin + (f"{key}:" if isinstance(key, str) else "-") + below
    return text


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(member, (*path, key))


def change(chance, top):
    """Sets, deletes, adds, wraps or moves something."""
    path = chance.choice(list(places(top))[1:] or [None])
    if path is None:
        return
    holder, how = value_at(top, path[:-1]), chance.randrange(5)
    if how < 2:
        holder[path[-1]] = {"wrapped": holder[path[-1]]} if how else any_value(chance, 2)
        return
    value = any_value(chance, 2) if how == 2 else holder.pop(path[-1])
    if how < 4:
        target = chance.choice([v for p in places(top) if isinstance(v := value_at(top, p), dict | list)])
        if isinstance(target, list):
            target.insert(chance.randint(0, len(target)), value)
        else:
            target[f"n{chance.randrange(10**6)}"] = value


@pytest.mark.parametrize("seed", range(8))
def test_any_edit_reads_back_as_wanted_and_leaves_other_lines_alone(seed):
    chance = random.Random(seed)
    for _ in range(150):
        old = {name: {"v": any_value(chance, 3), "w": any_value(chance, 3)} for name in "abc"}
        new = copy.deepcopy(old)
        for _ in range(chance.randint(1, 3)):
            change(chance, new["b"])
        if is_json := chance.random() < 0.2:
            text = json.dumps(old, indent=chance.choice([2, "\t", None]))
        else:
            text = "".join(f"{name}:{spell(chance, value, '')}" for name, value in old.items())
        text = text.replace("\n", chance.choice(["\n", "\r\n"]))

        data, refused = Editable(text.encode()).edited({(0,): new})

        assert not refused, (text, new)
        assert same_json([json.loads(data)] if is_json else load_documents(data, ""), [new])
        start, end = (re.search(rf'^{name}:|"{name}":', text, re.MULTILINE).start() for name in "bc")
        assert data.decode().startswith(text[:start])
        assert data.decode().endswith(text[end:])
        assert "\r" not in text or not re.search(rb"(?<!\r)\n", data)
        # Each key is unique, so the line of one that is untouched can be found by it.
        for path in places(old):
            is_same = same_json(value_at(old, path), value_at(new, path))
            if is_same and all(isinstance(step, str) for step in path) and path[-1:] > ("k",) and not is_json:
                line = re.search(rf"^ +{path[-1]}:.*\n", text, re.MULTILINE) if len(path[-1]) > 1 else None
                assert not line or line[0] in data.decode()


@pytest.mark.parametrize(
    ("text", "value", "wanted"),
    [
        ('image: "a:1" # marker\n', {"images": ["a:1"]}, 'images:\n- "a:1" # marker\n'),
        ('image: "a:1" # marker\n', {"image": ["a:1"]}, 'image:\n- "a:1" # marker\n'),
        ('images:\n- "a:1" # marker\n', {"image": "a:1"}, 'image: "a:1" # marker\n'),
        ('image:\n- "a:1" # marker\n', {"image": "a:1"}, 'image: "a:1" # marker\n'),
    ],
)
def test_a_scalar_takes_its_quotes_and_comment_into_a_list_and_out_of_one(text, value, wanted):
    assert Editable(text.encode()).edited({(0,): value}) == (wanted.encode(), [])
