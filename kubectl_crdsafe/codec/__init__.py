"""YAML and JSON, read and written the way Kubernetes does."""
