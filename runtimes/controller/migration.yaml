# Lets the controller turn the runs that earlier releases stored as ConfigMaps into TrainingRuns. Once none is left:
#   kubectl delete -f runtimes/controller/migration.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mpiflow-migration
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: mpiflow-migration
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mpiflow-migration}
subjects:
  - {kind: ServiceAccount, name: mpiflow-controller, namespace: mpiflow-system}
