"""Reads why a deletion does not finish."""
