"""The engine's predictions against a real API server.

`make test` runs a table of every keyword, format and CEL library, and one batch of generated cases. Only the
distinct cases whose schemas the server accepts are counted. Hypothesis also draws constants from the source,
so the cases of a seed shift as the code changes.
"""
