"""The only code that talks to a cluster or starts Helm."""
