"""The state of the guard, in each format."""
