# Repeat both for each namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mpiflow-controller
  namespace: ml
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mpiflow-controller}
subjects:
  - {kind: ServiceAccount, name: mpiflow-controller, namespace: mpiflow-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mpiflow-migration
  namespace: ml
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mpiflow-migration}
subjects:
  - {kind: ServiceAccount, name: mpiflow-controller, namespace: mpiflow-system}
