import pytest

from tests.support.guides import GUIDES, prepare, steady, transcripts


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_shows_what_its_commands_print(own_sh, guide):
    prepare(own_sh)

    shown, printed = zip(*transcripts(own_sh, guide.read_text()), strict=True)

    assert steady("".join(shown)) == steady("".join(printed))
