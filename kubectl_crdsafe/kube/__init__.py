"""Kubernetes' and Helm's own data, with no I/O."""
