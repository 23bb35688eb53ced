import pytest

from tests.support.guides import GUIDES, prepare, steady, transcripts


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_shows_what_its_commands_print(own_sh, guide):
    prepare(own_sh)

    try:
        shown, printed = zip(*transcripts(own_sh, guide.read_text()), strict=True)
    except AssertionError:
        # A guide that stops half way has not ended its chart server.
        own_sh.run("sh", "-c", 'kill "$(cat site/pid)"', expect=None)
        raise

    assert steady("".join(shown)) == steady("".join(printed))
