"""`protect` and `guard`: two ways to keep a CRD, and with it all its objects, from being deleted."""
