"""`protect`."""
