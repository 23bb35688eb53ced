"""Reads the cluster and the user's files. Nothing here writes."""
