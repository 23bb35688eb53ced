"""Generated cases: changes to a schema, and checks on almost valid texts."""

import re

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from tests.support.builders import INTEGER, obj
from tests.support.differential import cel_table
from tests.support.differential.judge import ABSENT, RULES, Case
from tests.support.differential.samples import FORMATS
from tests.support.differential.strategies import edited, near, one_of, one_rule, schemas, values


@st.composite
def schema_changes(draw):
    old = draw(schemas(draw(one_of(2, 1, 3))))
    return Case(old, draw(edited(old)), [*(draw(values(old)) for _ in range(4)), ABSENT])


@st.composite
def text_checks(draw):
    """A format or a library rule, on texts that are almost valid."""
    if draw(st.booleans()):
        name = draw(st.sampled_from(sorted(FORMATS)))
        texts, check = FORMATS[name], {"format": name}
    else:
        texts, rules = cel_table.TEXT_LIBRARIES[draw(st.sampled_from(sorted(cel_table.TEXT_LIBRARIES)))]
        check = draw(one_rule(rules))
    return Case(cel_table.TEXT, cel_table.TEXT | check, [draw(near(texts)) for _ in range(5)])


# Calls on a text `s`, with a text `t` and numbers `i` and `j`. Each gives a number.
STRING_CALLS = (
    *(
        "size(s.charAt(i))",
        "size(s.substring(i))",
        "size(s.substring(i, j))",
        "size(s.trim())",
        "s.indexOf(t)",
    ),
    *(
        "s.indexOf(t, i)",
        "s.lastIndexOf(t)",
        "s.lastIndexOf(t, i)",
        "size(s.split(t))",
        "size(s.split(t, i))",
    ),
    *("size(s.replace(t, 'xy'))", "size(s.replace(t, '', i))", "s.upperAscii().indexOf('A')"),
    *("s.lowerAscii().lastIndexOf('a')", "size(strings.quote(s))", "size(s.findAll('a*|é', i))"),
)


@st.composite
def string_functions(draw):
    """A rule on the remainder of a result, which a wrong result is unlikely to satisfy as well."""
    call = re.sub(r"\b([stij])\b", r"self.\1", draw(st.sampled_from(STRING_CALLS)))
    schema = obj(s=cel_table.TEXT, t=cel_table.TEXT, i=INTEGER, j=INTEGER)
    rules = [{"rule": f"({call} + 6) % {divisor} == 0"} for divisor in (2, 3)]
    letters, offsets = "aA,é \n", st.integers(-1, 5)
    value = st.fixed_dictionaries(
        {"s": st.text(letters, max_size=4), "t": st.text(letters, max_size=2), "i": offsets, "j": offsets}
    )
    return Case(schema, schema | {RULES: rules}, [draw(value) for _ in range(5)])


@st.composite
def removals(draw):
    """A field that one object sets is removed, and the schema of its sibling is edited."""
    gone, kept = draw(schemas(1)), draw(schemas(1))
    first = {"gone": draw(values(gone).filter(lambda value: value is not None))}
    old = obj(gone=gone, kept=kept)
    return Case(old, obj(kept=draw(edited(kept))), [first, *(draw(values(old)) for _ in range(4))])


ANY_CASE = one_of(*[schema_changes] * 6, text_checks, text_checks, string_functions).flatmap(
    lambda kind: kind()
)


def generate(strategy, count, random_seed):
    """Up to `count` distinct cases. They are judged in batches, so Hypothesis never shrinks them."""
    cases = {}

    @seed(random_seed)
    @settings(
        max_examples=count,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def draw(case):
        cases[repr(case)] = case

    draw()
    return list(cases.values())
