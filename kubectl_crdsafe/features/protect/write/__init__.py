"""Installs, removes and tries the guard."""
