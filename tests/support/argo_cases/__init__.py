"""Generated edits of Argo CD Applications: the gate gives its verdict, and then the real controller acts.

The gate is known only by its command line and its report. Nothing here predicts what Argo CD will do.
"""
