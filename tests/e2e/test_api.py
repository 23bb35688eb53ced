import re
import signal
import sys

import kubernetes
import pytest

import kubectl_crdsafe
from tests.support.shell import PROJECT
from tests.support.shop import SMALL, WIDE, WIDER


def test_the_examples_of_the_manual_run_and_only_they_print(own_sh):
    sh = own_sh
    (sh.home / "examples").symlink_to(PROJECT / "examples")
    sh.helm("install", "widgets", "examples/widgets-1.0.0")
    sh.kubectl("apply", "-f", "examples/objects.yaml")
    examples = re.findall(r"```python\n(.*?)```", (PROJECT / "docs" / "python.md").read_text(), re.DOTALL)

    ran = sh.run(sys.executable, sh.write("examples.py", "".join(examples)))

    *blockers, undo, status, error = ran.out.splitlines()
    assert blockers[0] == "field-removed .spec.legacyPort ['shop/cart', 'shop/search']"
    assert all(line.endswith("]") for line in blockers)
    assert undo.startswith("To undo it: kubectl crdsafe restore ")
    assert status.startswith("widgets.example.com 3 ")
    assert "no-such-folder" in error
    assert ran.err == ""


def test_a_client_alone_aims_both_crdsafe_and_helm(shop, monkeypatch, capfd):
    sh = shop.sh
    shop.helm("install", shop.chart(templates=[shop.crd(WIDE)]))
    shop.create(spec={"colour": "red"})
    chart = shop.chart(templates=[shop.crd(SMALL)])
    monkeypatch.setenv("KUBECONFIG", str(sh.home / "no-kubeconfig"))
    monkeypatch.setenv("HELM_BIN", str(sh.tools / "helm"))
    monkeypatch.setenv("HOME", str(sh.home))
    capfd.readouterr()

    with kubernetes.config.new_client_from_config(str(sh.plane.kubeconfig)) as client:
        plan = kubectl_crdsafe.diff(chart=chart, release="shop", namespace=shop.namespace, client=client)

    assert [(finding.rule.id, finding.object_count) for finding in plan.blockers] == [("field-removed", 1)]
    assert capfd.readouterr() == ("", "")


def test_a_program_blocks_fails_restores_and_unsticks_in_silence(shop, capfd):
    sh = shop.sh
    given = {
        "kubeconfig": sh.plane.kubeconfig,
        "namespace": shop.namespace,
        "backup_dir": sh.home / "backups",
    }
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    sh.apply(shop.crd(WIDE))
    shop.create(spec={"colour": "red"}, finalizers=["gone.example.org/cleanup"])
    small, wider = sh.write("small.yaml", shop.crd(SMALL)), sh.write("wider.yaml", shop.crd(WIDER))
    capfd.readouterr()

    blocked = kubectl_crdsafe.apply(files=small, **given)
    assert (blocked.plan.verdict, blocked.executed) == ("blocked", False)
    with pytest.raises(kubectl_crdsafe.CrdsafeError) as raised:
        kubectl_crdsafe.apply(files=wider, **{**given, "backup_dir": small / "under-a-file"})
    assert raised.value.outcome.done == 0
    assert shop.fields == {"size", "colour"}

    [saved] = kubectl_crdsafe.apply(files=small, allow=f"field-removed:{shop.name}", **given).backups
    assert shop.fields == {"size"}
    kubectl_crdsafe.restore(saved.id, **given)
    assert shop.get()["spec"] == {"colour": "red"}

    sh.plane.api("DELETE", shop.path("cart"))
    clearing = {"finalizers": "gone.example.org/cleanup", "min_age": 0, **given}
    assert kubectl_crdsafe.unstick(f"{shop.name}/cart", dry_run=True, **clearing).stuck
    assert not kubectl_crdsafe.unstick(f"{shop.name}/cart", **clearing).stuck
    assert shop.get() is None

    assert capfd.readouterr() == ("", "")
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == handlers
