# Adds repair and protect --release to crdsafe-read-releases. Bind it in the namespace of the records.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: crdsafe-edit-releases
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [patch]
