import pytest

from helm_plugin.main import commands
from tests.e2e.distribution import users
from tests.support.binaries import HELM_VERSIONS
from tests.support.shell import Shell


def offered(result):
    """The choices, and the directive that ends them."""
    *choices, directive = result.out.splitlines()
    return {choice.partition("\t")[0] for choice in choices}, directive


def test_kubectl_completes_commands_flags_and_values(sh):
    def complete(*words):
        return offered(sh.kubectl("__complete", "crdsafe", *words))

    assert complete("ex")[0] >= {"explain"}
    assert complete("diff", "--detailed") == ({"--detailed-exitcode"}, ":4")
    assert complete("diff", "--kubec") == ({"--kubeconfig"}, ":4")
    assert complete("diff", "--fail-on", "") == ({"block", "warn"}, ":4")
    assert complete("diff", "--fail-on=w") == ({"warn"}, ":4")
    assert complete("diff", "-f", "") == (set(), ":0")


@pytest.mark.parametrize("helm_version", HELM_VERSIONS)
def test_helm_completes_our_commands_and_flags_and_its_own(plane, tmp_path, helm_version, group, namespace):
    sh = Shell(plane, tmp_path, helm_version)
    sh.install_helm_plugin()
    sh.helm("install", "shop", users.chart(sh, group, users.FIRST, "1.0.0"), "-n", namespace, "--skip-crds")

    def complete(*words):
        return offered(sh.helm("__complete", "crdsafe", *words))[0]

    assert complete("") == set(commands.commands)
    # Helm panics when a command's flags clash with its own.
    for name in commands.commands:
        assert "--kube-context" in complete(name, "--")
    assert complete("upgrade", "--") >= {"--allow", "--reuse-values"}
    assert complete("diff", "-n", namespace, "") == {"shop"}
    assert complete("upgrade", "--allow", "field-rem") == {"field-removed"}
    assert complete("repair", "-n", namespace, "") == {"shop"}


def test_kubectl_completes_names(shop):
    def complete(*words):
        return offered(shop.sh.kubectl("__complete", "crdsafe", *words))[0]

    shop.helm("install", shop.chart(crds=[shop.crd()]))
    [backup] = shop.sh.crdsafe("backup", shop.name, "-o", "json").json()["backups"]
    start = shop.name[:-4]

    assert complete("explain", "field-rem") == complete("diff", "--allow", "field-rem") == {"field-removed"}
    assert complete("diff", f"--allow=downgrade:{start}") == {f"downgrade:{shop.name}"}
    assert complete("migrate", start) == complete("apply", "--exclude", start) == {shop.name}
    assert complete("status", "--context", "") == {"test"}
    assert complete("backup", "-n", shop.namespace, "--release", "") == {"shop"}
    assert complete("restore", "") == {"latest", backup["id"]}
    assert complete("migrate", "--context", "no-such", "") == set()
