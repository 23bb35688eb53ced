# Adds --allow dead-webhook and --allow dead-apiservice to crdsafe-unstick.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: crdsafe-unstick-obstacles
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [patch]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [delete]
  # Used only in dry runs, which find a dead webhook on DELETE. Put the same API groups here.
  - apiGroups: [example.com]
    resources: ["*"]
    verbs: [delete]
