"""`convert`: the custom resources in files, moved to what a chart or a cluster wants."""
