"""From facts to verdicts that several features need. Nothing here reaches a cluster."""
