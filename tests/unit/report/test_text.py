from kubectl_crdsafe.model.plan import Outcome
from kubectl_crdsafe.report.style import Style
from kubectl_crdsafe.report.text import outcome_text, plan_text
from tests.support.builders import INTEGER, STRING, crd, obj, version, widget
from tests.support.planning import planned


def report(plan, **style):
    return plan_text(plan, Style(**style)) + outcome_text(Outcome(plan), Style(**style))


def test_one_cause_is_stated_once_however_many_versions_repeat_it():
    def both(spec):
        return crd(versions=[version("v1", spec), version("v2", spec, storage=False)])

    old = both(obj(legacyPort=INTEGER, mode={**STRING, "enum": ["Fast", "Safe"]}))
    new = both(obj(port=INTEGER, mode={**STRING, "enum": ["Safe"], "description": "How."}))
    objects = [widget(name=name, spec={"legacyPort": 80}, namespace="shop") for name in ("cart", "search")]

    assert report(planned(old, new, objects)) == (
        "Context prod (Kubernetes 1.34)\n"
        "\n"
        "~ widgets.example.com    2 objects checked\n"
        "    BLOCK  field-removed  .spec.legacyPort is gone, and 2 objects would lose a value: "
        "shop/cart, shop/search\n"
        "           Move the value first. To accept it: --allow field-removed:widgets.example.com\n"
        '    warn   enum-narrowed  .spec.mode no longer takes "Fast"; no object is affected\n'
        "           1 field added, 1 description changed (-v lists them)\n"
        "\n"
        "Blocked by 1 finding. Nothing was changed.\n"
    )


def test_many_harmless_narrowings_take_one_line_unless_verbose():
    names = [f"f{number}" for number in range(40)]
    old = crd(spec=obj(**dict.fromkeys(names, STRING)))
    plan = planned(old, crd(spec=obj(**{name: {**STRING, "minLength": 1, "pattern": "x"} for name in names})))

    assert "80 changes that affect no object: 40 bound-tightened, 40 pattern-changed\n" in report(plan)
    assert report(plan, verbose=True).count("no object is affected") == 80


def test_colour_only_when_asked():
    plan = planned(crd(), crd(spec=obj(other=STRING)), [widget()])

    assert "\x1b" not in report(plan)
    assert "\x1b[31mBLOCK" in report(plan, colour=True)
