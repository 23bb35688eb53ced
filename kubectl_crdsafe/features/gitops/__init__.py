"""`diff --gitops`, `--rendered` and `--terraform-plan`, and `export`: CRDs that a deployer applies.

The gate starts from the files that changed (`revisions`), finds the deployments that they feed (`tree`,
`changes`) and accounts for the rest (`strays`). It renders those deployments (`rendered`), works out what
each deployer will do to CRDs (`forecast`), judges that (`judge`), and weighs what it could not learn
(`gaps`). It writes nothing to the cluster.
"""
