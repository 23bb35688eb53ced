"""The stage that plans and writes CRDs, for every command that changes one."""
