"""What the API server does to a custom resource, in its order: prune, default, validate, CEL."""
