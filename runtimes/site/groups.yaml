# Name your identity provider's groups here. Give each namespace its own, or one team can read another's runs.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mpiflow-users
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mpiflow-user}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: mpiflow-users}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mpiflow-viewers
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mpiflow-viewer}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: mpiflow-viewers}
