"""`unstick`."""
