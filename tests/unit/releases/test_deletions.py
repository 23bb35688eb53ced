import pytest

from kubectl_crdsafe.kube.markers import RESOURCE_POLICY
from kubectl_crdsafe.kube.objects import Document
from kubectl_crdsafe.releases.deletions import failure_deletes, helm_deletes, uninstall_deletes


def stating(policy):
    return {"metadata": {"annotations": {RESOURCE_POLICY: policy} if policy else {}}}


@pytest.mark.parametrize(
    ("stored", "live", "by_upgrade", "by_uninstall"),
    [
        (None, None, True, True),
        (None, "keep", False, True),
        ("keep", None, True, False),
        ("keep", "keep", False, False),
        ("other", "other", True, False),
    ],
)
def test_an_upgrade_asks_the_live_object_and_an_uninstall_the_manifest(
    stored, live, by_upgrade, by_uninstall
):
    document = Document(stating(stored), "")

    assert helm_deletes(document, stating(live), uninstalls=False) is by_upgrade
    assert helm_deletes(document, stating(live), uninstalls=True) is by_uninstall


def test_a_charts_keep_does_not_hold_in_a_rollback_that_comes_before_helms_write():
    assert failure_deletes(Document(stating("keep"), ""), stating(None), uninstalls=False)


def test_an_uninstall_asks_a_list_and_not_its_items():
    assert uninstall_deletes(Document(stating("keep"), "", list_annotations={}))
    assert not uninstall_deletes(Document(stating(None), "", list_annotations={RESOURCE_POLICY: "keep"}))


@pytest.mark.parametrize(
    ("written", "forced", "goes"),
    [(None, False, False), (None, True, True), ("other", False, True), ("keep", True, False)],
)
def test_a_live_keep_holds_in_a_rollback_unless_helms_write_replaced_it(written, forced, goes):
    document = Document(stating(written), "")

    assert failure_deletes(document, stating("keep"), uninstalls=False, forced=forced) is goes
