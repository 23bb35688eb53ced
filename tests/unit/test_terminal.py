import sys

from kubectl_crdsafe.cli.terminal import Terminal


def test_a_note_to_a_reader_that_has_gone_stops_nothing(monkeypatch):
    attempts = []

    class BrokenPipe:
        def write(self, text):
            attempts.append(text)
            raise BrokenPipeError

    monkeypatch.setattr(sys, "stderr", BrokenPipe())

    Terminal().note("Done all the same")

    assert attempts == ["Done all the same\n"]
