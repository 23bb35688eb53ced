"""Judges a stuck deletion, and decides on the least force that clears it."""
