"""From facts about a release to findings."""
