from dataclasses import replace

from kubectl_crdsafe.core.findings import Finding, Severity
from kubectl_crdsafe.core.plan import Heading, Plan
from kubectl_crdsafe.core.policy import Policy, Waiver
from kubectl_crdsafe.crds.rules.fields import FIELD_REMOVED
from kubectl_crdsafe.crds.serving import AwaitCrds

BLOCK = Finding(FIELD_REMOVED, Severity.BLOCK, "widgets.example.com", "it goes")
STEPS = (AwaitCrds(("widgets.example.com",)),)


def test_a_blocked_plan_has_no_steps_however_it_came_about():
    safe = Plan(Heading(), steps=STEPS)

    assert safe.steps == STEPS
    assert Plan(Heading(), findings=(BLOCK,), steps=STEPS).steps == ()
    assert safe.adding(Policy(), [BLOCK]).steps == ()
    assert replace(safe.adding(Policy(), [BLOCK]), steps=STEPS).steps == ()


def test_a_waived_finding_leaves_the_steps():
    policy = Policy(waivers=(Waiver(FIELD_REMOVED.id),))

    assert Plan(Heading(), steps=STEPS).adding(policy, [BLOCK]).steps == STEPS


def test_withheld_steps_never_return():
    blocked = Plan(Heading(), findings=(BLOCK,), steps=STEPS)

    assert blocked.withheld == STEPS
    assert replace(blocked, findings=()).steps == ()


def test_an_account_keeps_the_steps_that_ran_before_the_block():
    assert Plan(Heading(), findings=(BLOCK,), steps=STEPS, is_account=True).steps == STEPS
