"""`diff --gitops`, `diff --terraform-plan` and `export`: CRDs that Flux, Argo CD or Terraform applies.

The gate finds the deployments that change (`tree`, `changes`), renders them (`rendered`), works out what each
deployer will do to CRDs (`forecast`), and judges that (`judge`). It writes nothing to the cluster.
"""
