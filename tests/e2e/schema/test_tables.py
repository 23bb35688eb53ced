"""For each keyword and each CEL library, the engine and a real API server agree on every object."""

import pytest

from tests.support.differential import cel_table, keyword_table

TABLES = {
    "pruning": (keyword_table.PRUNING + keyword_table.EMBEDDED_RESOURCES, "lost"),
    "defaulting": (keyword_table.DEFAULTING, "gained"),
    "validation": (keyword_table.VALIDATION, "made invalid"),
    "formats": (keyword_table.STRING_FORMATS, "made invalid"),
    "cel-values": (cel_table.TYPED_VALUES + cel_table.OPTIONALS + cel_table.TRANSITIONS, "made invalid"),
    "cel-strings": (
        cel_table.CONVERSIONS + cel_table.STRINGS + cel_table.REGEX + cel_table.NAMED_FORMATS,
        "made invalid",
    ),
    "cel-lists": (cel_table.LISTS_AND_SETS, "made invalid"),
    **{
        f"cel-{library}": (cel_table.rules(cel_table.TEXT, texts, *rules), "made invalid")
        for library, (texts, rules) in cel_table.TEXT_LIBRARIES.items()
    },
}


@pytest.mark.parametrize("table", TABLES)
def test_the_server_does_what_was_predicted(judge, table):
    cases, harm = TABLES[table]

    judge.run(cases)

    assert not judge.refusals + judge.disagreements, "\n".join(judge.refusals + judge.disagreements)
    assert not judge.undecided, judge.undecided
    assert judge.tally["was invalid"] or table != "validation"
    assert 0 < judge.tally[harm] < judge.tally["replayed"]
