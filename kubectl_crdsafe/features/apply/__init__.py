"""`diff`, `apply` and `migrate`: change CRDs with no run of Helm."""
