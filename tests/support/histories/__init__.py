"""Generated release histories, played on a real control plane and judged by the cluster alone.

Nothing here imports crdsafe: it is known only by its command lines and what it prints.
"""
