"""Judges a change to CRDs by the objects that it meets, and writes, migrates and rewrites them.

This layer knows no Helm: it reads no chart or release record, and runs no Helm. It may read the marks that
Helm leaves on objects. Whatever else it needs to know of a release, `releases/` hands it as data.
"""
