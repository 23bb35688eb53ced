from dataclasses import replace

import pytest

from kubectl_crdsafe.core.findings import Severity
from kubectl_crdsafe.core.plan import Action
from kubectl_crdsafe.core.policy import Policy, Waiver
from kubectl_crdsafe.crds.rules.provenance import ChartVersion, KnownReleases
from kubectl_crdsafe.kube.crd import Crd, Placement
from kubectl_crdsafe.kube.objects import ObjectName
from kubectl_crdsafe.releases.replaced import left_behind
from kubectl_crdsafe.releases.source import Source
from tests.support.builders import crd
from tests.support.planning import compared, planned
from tests.support.shop import SMALL, WIDE

BUNDLE, APP, CHART = "gateway.networking.k8s.io/bundle-version", "app.kubernetes.io/version", "helm.sh/chart"
OWNED = {"meta.helm.sh/release-name": "shop", "meta.helm.sh/release-namespace": "prod"}
SHOP = ObjectName("prod", "shop")


def marked(marks, spec=SMALL):
    return crd(spec=spec, metadata={"annotations": marks})


def rules(comparison):
    return [finding.rule.id for finding in comparison.findings]


@pytest.mark.parametrize(
    ("live", "incoming", "older"),
    [
        ({BUNDLE: "v1.10.0"}, {BUNDLE: "v1.9.0"}, True),
        ({BUNDLE: "v1.9.0"}, {BUNDLE: "v1.10.0"}, False),
        ({BUNDLE: "v1.0.0"}, {BUNDLE: "v1.0.0-rc.2"}, True),
        ({BUNDLE: "v1.0.0-rc.2"}, {BUNDLE: "v1.0.0-rc.10"}, False),
        ({BUNDLE: "v2.0.0"}, {APP: "1.0.0"}, False),
        ({APP: "latest"}, {APP: "1.0.0"}, False),
        ({APP: "2.0", "app.kubernetes.io/name": "a"}, {APP: "1.0", "app.kubernetes.io/name": "b"}, False),
        ({APP: "1.0", CHART: "cert-manager-v1.9.1"}, {APP: "1.0", CHART: "cert-manager-v1.9.0"}, True),
        ({APP: "1.0", CHART: "shop-9.0.0"}, {APP: "2.0", CHART: "shop-1.0.0"}, False),
        ({APP: "2.0", CHART: "shop-9.0.0"}, {APP: "1.0", CHART: "shop-crds-1.0.0"}, False),
    ],
)
def test_a_downgrade_compares_only_like_with_like(live, incoming, older):
    assert rules(compared(marked(live), marked(incoming, WIDE))) == (["downgrade"] if older else [])


def test_an_older_marker_on_the_same_spec_changes_nothing():
    comparison = compared(marked({APP: "2.0"}), marked({APP: "1.0"}))

    assert (comparison.action, comparison.findings) == (Action.UNCHANGED, ())


def test_the_releases_chart_stands_in_for_a_missing_marker():
    charts = ChartVersion("shop", "2.0.0"), ChartVersion("shop", "1.0.0")

    assert rules(compared(crd(), crd(spec=WIDE), charts=charts)) == ["downgrade"]
    assert rules(compared(crd(), crd(spec=WIDE), charts=charts[::-1])) == []


def test_a_channel_switch_is_shown():
    channel = "gateway.networking.k8s.io/channel"

    assert rules(compared(marked({channel: "standard"}), marked({channel: "experimental"}))) == [
        "channel-switch"
    ]


@pytest.mark.parametrize(
    "marks",
    [
        OWNED,
        {"olm.managed": "true"},
        {"argocd.argoproj.io/tracking-id": "app:x"},
        {"kustomize.toolkit.fluxcd.io/name": "infra"},
        {"addonmanager.kubernetes.io/mode": "Reconcile"},
    ],
)
def test_someone_elses_crd_matters_only_if_it_would_change(marks):
    owners = KnownReleases(others=frozenset([SHOP]))

    assert rules(compared(marked(marks), crd(spec=WIDE), owners=owners)) == ["foreign-owner"]
    assert compared(marked(marks), marked({"new": "label"}), owners=owners).action is Action.UNCHANGED


def test_a_release_that_is_ours_or_gone_is_not_foreign():
    assert rules(compared(marked(OWNED), crd(spec=WIDE), owners=KnownReleases(own=SHOP))) == []
    assert rules(compared(marked(OWNED), crd(spec=WIDE), owners=KnownReleases())) == []


def test_a_crds_entry_is_skipped_unless_waived():
    live, incoming = marked({APP: "2.0"}), marked({APP: "1.0"}, WIDE)

    skipped = compared(live, incoming, placement=Placement.CRDS_FOLDER)
    waived = compared(live, incoming, placement=Placement.CRDS_FOLDER, policy=Policy((Waiver("downgrade"),)))

    assert (skipped.action, skipped.findings[0].severity) == (Action.SKIP, "warn")
    assert "lacks .spec.colour" in skipped.findings[0].message
    assert waived.action is Action.UPDATE


def test_accepting_a_skip_under_fail_on_warn_does_not_apply_the_copy():
    live, incoming = marked({APP: "2.0"}), marked({APP: "1.0"}, WIDE)
    strict = Policy(fail_on=Severity.WARN)

    (skip,) = planned(live, incoming, placement=Placement.CRDS_FOLDER, policy=strict).blockers
    flag, name = skip.advice.partition("To accept it: ")[2].split()
    accepted = planned(
        live, incoming, placement=Placement.CRDS_FOLDER, policy=replace(strict, exclude=(name,))
    )

    assert (flag, accepted.verdict) == ("--exclude", "unchanged")


def test_a_template_wins_then_the_newest_copy_in_crds():
    old = Crd(marked({APP: "1.0"}), Placement.CRDS_FOLDER, "old")
    new = Crd(marked({APP: "2.0"}, WIDE), Placement.CRDS_FOLDER, "new")
    template = Crd(marked({APP: "1.0"}), Placement.TEMPLATE, "template")

    assert compared(None, old, new, template).desired.origin == "template"
    assert (compared(None, old, new).desired.origin, rules(compared(None, old, new))) == (
        "new",
        ["duplicate-crd"],
    )
    assert rules(compared(None, old, template)) == []


def test_of_two_templates_the_one_that_helm_applies_last_wins():
    first, last = (Crd(crd(spec=spec), Placement.TEMPLATE) for spec in (WIDE, SMALL))

    assert [change.rule.id for change in compared(crd(spec=WIDE), first, last).changes] == ["field-removed"]


@pytest.mark.parametrize(
    ("live", "stated", "placement", "applied"),
    [
        ("delete", None, Placement.CRDS_FOLDER, None),
        ("delete", "delete", Placement.CRDS_FOLDER, None),
        ("keep", "", Placement.CRDS_FOLDER, "keep"),
        ("", "keep", Placement.FILE, "keep"),
        ("keep", "", Placement.FILE, "keep"),
        ("keep", "", Placement.TEMPLATE, ""),
    ],
)
def test_only_helm_itself_overwrites_keep_with_another_policy(live, stated, placement, applied):
    policy = "helm.sh/resource-policy"
    source = marked({} if stated is None else {policy: stated})

    desired = compared(
        marked({policy: live}), source, placement=placement, owners=KnownReleases(SHOP)
    ).desired

    assert desired.annotations.get(policy) == applied


def test_protective_metadata_is_carried_and_merged():
    sync = "argocd.argoproj.io/sync-options"
    guards = {"helm.sh/resource-policy": "keep", "kustomize.toolkit.fluxcd.io/prune": "disabled", **OWNED}

    desired = compared(
        marked({**guards, sync: "Prune=false", "other": "x"}), marked({sync: "Replace=true"})
    ).desired

    assert desired.annotations == {**guards, sync: "Replace=true,Prune=false"}


def test_a_crd_that_only_the_baseline_has_is_named_unless_excluded():
    baseline = Source(tuple(Crd(crd(kind=kind)) for kind in ("Widget", "Gadget", "Bolt")))

    found = left_behind(baseline, Source((Crd(crd()),)), Policy(exclude=("bolts.*",)))

    assert [(f.rule.id, f.crd) for f in found] == [("crd-dropped", "gadgets.example.com")]


@pytest.mark.parametrize(
    ("live", "source", "applied"),
    [
        ("Prune=true", "Prune=false,Delete=false", "Prune=false,Delete=false"),
        ("Prune=confirm,Delete=false", "Prune=false", "Prune=false,Delete=false"),
        ("Prune=false", "Prune=confirm", "Prune=false"),
        ("Prune=confirm", "Prune=true", "Prune=confirm"),
    ],
)
def test_the_stronger_of_two_argo_guards_prevails(live, source, applied):
    key = "argocd.argoproj.io/sync-options"
    old, new = (crd(metadata={"annotations": {key: options}}) for options in (live, source))
    assert compared(old, new).desired.annotations[key] == applied
