import re

import pytest

from kubectl_crdsafe.core.findings import all_rules
from kubectl_crdsafe.core.report.rules import rules_reference
from tests.support.manual import PAGES, RULES_PAGE, declared_rules


def test_the_rules_page_is_current():
    assert RULES_PAGE.read_text() == rules_reference(all_rules()), "run: make docs"


def test_the_index_has_every_declared_rule_once():
    assert all_rules() == declared_rules(), "run: make docs"
    assert len({rule.id for rule in all_rules()}) == len(all_rules())


def test_the_fixed_rule_ids_exist():
    fixed = """field-removed stored-version-removed downgrade foreign-owner helm-deletes-crd
    dead-webhook dead-apiservice external-resource"""

    assert set(fixed.split()) <= {rule.id for rule in all_rules()}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_readme_lists_every_page():
    links = (f"({page.relative_to(PAGES[0].parent).as_posix()})" for page in PAGES[1:])
    assert [link for link in links if link not in PAGES[0].read_text()] == []
