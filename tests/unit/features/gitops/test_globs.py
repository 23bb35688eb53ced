import pytest

from kubectl_crdsafe.features.gitops.globs import matches, top_of


@pytest.mark.parametrize(
    ("pattern", "path", "within_names", "across_slashes"),
    [
        ("*.yaml", "a.yaml", True, True),
        ("*.yaml", "a/b.yaml", False, True),
        ("*.yaml", "a.yaml.bak", False, False),
        ("a.yaml", "a-yaml", False, False),
        ("**/*.yaml", "a/b/c.yaml", True, True),
        ("**/*.yaml", "c.yaml", True, False),
        ("a/**", "a/b/c", True, True),
        ("a?b", "a-b", True, True),
        ("a?b", "a/b", False, True),
        ("[a-c].yaml", "b.yaml", True, True),
        ("[!a-c].yaml", "b.yaml", False, False),
        ("[!a-c].yaml", "d.yaml", True, True),
        ("{a,b/{c,d}}.yaml", "b/d.yaml", True, True),
        ("{a,b}.yaml", "c.yaml", False, False),
        ("a,b}", "a,b}", True, True),
        (r"\*", "*", True, True),
        (r"\*", "a", False, False),
        ("{a", "a", False, False),
        ("[z-a]", "b", False, False),
        ("", "a", False, False),
    ],
)
def test_matches(pattern, path, within_names, across_slashes):
    assert matches(path, pattern) is within_names
    assert matches(path, pattern, crosses_slashes=True) is across_slashes


@pytest.mark.parametrize(
    ("pattern", "top"),
    [
        ("a/b", "a/b"),
        ("a/b*/c", "a"),
        ("a/b/**", "a/b"),
        ("*.yaml", "."),
        ("a/{b,c}", "a"),
        ("a/[bc]/d", "a"),
    ],
)
def test_top_of(pattern, top):
    assert top_of(pattern) == top
