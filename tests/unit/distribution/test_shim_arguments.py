import pytest

from helm_plugin.shim import guarded_arguments


@pytest.mark.parametrize(
    ("given", "guarded"),
    [
        ("upgrade --install shop ./chart", "upgrade --install shop ./chart"),
        ("--kube-context prod upgrade shop .", "upgrade --kube-context prod shop ."),
        ("--debug -nshop --kubeconfig=k install a b", "install --debug -nshop --kubeconfig=k a b"),
        ("--kube-insecure-skip-tls-verify rollback shop", "rollback --kube-insecure-skip-tls-verify shop"),
        ("-n list delete shop", "delete -n list shop"),
        ("--debug del shop", "del --debug shop"),
        ("-v 3 un shop", "un -v 3 shop"),
    ],
)
def test_a_guarded_verb_moves_to_the_front(given, guarded):
    assert guarded_arguments(given.split()) == guarded.split()


@pytest.mark.parametrize(
    "given",
    [
        "",
        "--help",
        "-n",
        "version --short",
        "diff upgrade a b",
        "plugin install x",
        "-n install list",
        "-- un a",
    ],
)
def test_all_else_is_left_to_helm(given):
    assert guarded_arguments(given.split()) is None
