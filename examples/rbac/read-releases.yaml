# Adds Helm's release records to crdsafe-read. They are Secrets, and RBAC cannot tell them from others.
# A RoleBinding in a release's namespace is enough for --release. Status, and the check that no other
# release uses a version that is removed, need a ClusterRoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: crdsafe-read-releases
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list]
