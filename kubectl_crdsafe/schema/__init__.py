"""Compares CRDs' schemas, and treats an object as the API server would, with no I/O.

The server prunes, defaults, validates and then runs CEL. Its quirks are copied on purpose, and a check that
cannot be evaluated is reported as undecided, never as passed.
"""
