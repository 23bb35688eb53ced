"""Reads: charts, manifests, releases, live CRDs, and evidence from objects."""
