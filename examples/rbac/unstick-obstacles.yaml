# Adds the ways past dead webhooks, policies and APIServices, and damaged namespaces, to crdsafe-unstick.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: crdsafe-unstick-obstacles
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations, validatingadmissionpolicybindings]
    verbs: [patch]
  # A namespace that was forced away is created and deleted again.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [create, delete]
  # A third party's entry in its spec.finalizers.
  - apiGroups: [""]
    resources: [namespaces/finalize]
    verbs: [update]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [delete]
  # Used only in dry runs, which find a dead webhook on DELETE. Put the same API groups here.
  - apiGroups: [example.com]
    resources: ["*"]
    verbs: [delete]
