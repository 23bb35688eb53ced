"""The files that a GitRepository and an ArtifactGenerator hand on."""

import pytest

from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.gitops.artifacts import archived, generated
from kubectl_crdsafe.features.gitops.checkout import Checkout, Scan
from kubectl_crdsafe.features.gitops.fields import Fields

A, B, C, D = FILES = "base/a.yaml", "base/deep/b.yaml", "base/c.md", "basement/a.yaml"


def checkout(folder, more=None):
    for name, text in ({name: name for name in FILES} | (more or {})).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return Checkout.of(Scan.of(folder))


def copied(folder, *copies):
    artifact = generated([Fields(copy) for copy in copies], {"all": checkout(folder)})
    return {path: artifact.peek(path).decode() for path in artifact.files}


def copy(source, target="", **more):
    return {"from": f"@all/{source}", "to": f"@artifact/{target}", **more}


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (copy("base/**"), {"a.yaml": A, "deep/b.yaml": B, "c.md": C}),
        (copy("base/deep/", "in/"), {"in/deep/b.yaml": B}),
        (copy("base/*.yaml", "in/"), {"in/base/a.yaml": A}),
        (copy(A, "in/"), {"in/a.yaml": A}),
        (copy(A, "renamed.yaml"), {"renamed.yaml": A}),
        (copy("base/**", exclude=["*.md"]), {"a.yaml": A, "deep/b.yaml": B}),
        (copy("base/**", exclude=["deep/**"]), {"a.yaml": A, "c.md": C}),
    ],
)
def test_a_copy(tmp_path, rule, expected):
    assert copied(tmp_path, rule) == expected


def test_a_later_copy_overwrites_an_earlier_one(tmp_path):
    assert copied(tmp_path, copy(A), copy(D)) == {"a.yaml": D}


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        (copy("nowhere/**"), "matches no file"),
        (copy(A, strategy="Merge"), "Merge is not supported"),
        ({"from": A, "to": "@artifact/"}, "not of the form"),
    ],
)
def test_a_copy_that_cannot_be_followed(tmp_path, rule, said):
    with pytest.raises(InputError, match=said):
        copied(tmp_path, rule)


@pytest.mark.parametrize(
    ("own", "ignore", "sparse", "expected"),
    [
        ({}, "", (), {A, B, C, D}),
        ({}, "", ("./base/deep",), {B}),
        ({}, "", ("base/",), {A, B, C}),
        ({}, "", ("base",), {A, B, C, D}),
        ({}, "*.md", ("base/",), {A, B}),
        ({"base/.sourceignore": "/a.yaml"}, "", (), {B, C, D}),
        ({".sourceignore": "*.yaml", "base/.sourceignore": "!b.yaml"}, "", (), {B, C}),
        ({".sourceignore": "*.yaml"}, "!a.yaml", (), {A, C, D}),
    ],
)
def test_what_a_git_repository_archives(tmp_path, own, ignore, sparse, expected):
    assert archived(checkout(tmp_path, own), ignore, sparse).files.keys() - own.keys() == expected
