# For diff, status and backup. Bind it with a ClusterRoleBinding: objects in every namespace count.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: crdsafe-read
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list]
  # Put the API groups of your CRDs here. "*" would take in Secrets too.
  - apiGroups: [example.com]
    resources: ["*"]
    verbs: [get, list]
  # Whether anything stands behind a conversion webhook.
  - apiGroups: [""]
    resources: [services]
    verbs: [get]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  # Whether the guard is on.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [crdsafe-guard]
    verbs: [get]
  # Its uid ties a backup to this cluster.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # Optional: with their names, a kind with thousands of objects is read several namespaces at a time.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list]
  # Optional: with these, status and uninstall can tell whether a finalizer still has a controller.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings, roles, rolebindings]
    verbs: [list]
  - apiGroups: ["", apps, batch, coordination.k8s.io]
    resources: [pods, deployments, statefulsets, daemonsets, cronjobs, leases]
    verbs: [list]
