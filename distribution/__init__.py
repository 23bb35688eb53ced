"""Builds what users install. None of this is in the wheel."""
