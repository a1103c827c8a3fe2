# Lets every user read a ClusterQueue's quota and use by its name, so that the form can say whether a job will wait.
# The dashboard works without this.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mpiflow-quota-reader
rules:
  - {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: mpiflow-quota-reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mpiflow-quota-reader}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
