# The identity for whatever submits runs and waits for them, such as Airflow. Training pods do not use it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mpiflow
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mpiflow
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mpiflow-user}
subjects:
  - {kind: ServiceAccount, name: mpiflow}
