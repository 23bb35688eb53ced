"""The steps that manage the guard."""
