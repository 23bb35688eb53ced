apiVersion: crdsafe/v1
kind: Policy
allow:
  - {rule: field-removed, crd: widgets.example.com, path: .spec.legacyPort, reason: No longer read}
