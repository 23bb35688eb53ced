# For unstick. Bind it with a ClusterRoleBinding: no RoleBinding survives in a namespace that is going.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: crdsafe-unstick
rules:
  # An object of any kind can hold a namespace, and roles, workloads and Leases show whether its
  # controller is still there. This takes in Secrets, so grant it as you would cluster-admin.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [get, list]
  # Put the API groups whose finalizers it may remove here.
  - apiGroups: [example.com]
    resources: ["*"]
    verbs: [patch]
  # An annotation prompts Kubernetes to retry a deletion at once.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [patch]
