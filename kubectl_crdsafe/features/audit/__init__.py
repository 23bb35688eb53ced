"""`status`: what could go wrong with a cluster's CRDs and Helm releases as they stand."""
