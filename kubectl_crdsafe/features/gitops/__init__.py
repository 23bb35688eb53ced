"""CRDs that a deployer applies from Git."""
