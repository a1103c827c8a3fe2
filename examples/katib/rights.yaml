# Lets Katib's controller make TrainingRuns its trials: kubectl apply -f examples/katib/rights.yaml
# The policy mpiflow-lending also asks whether it may create TrainJobs and Jobs, which Katib's own role allows.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mpiflow-katib
rules:
  - {apiGroups: [mpiflow.dev], resources: [trainingruns], verbs: [get, list, watch, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: mpiflow-katib
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mpiflow-katib}
subjects:
  - {kind: ServiceAccount, name: katib-controller, namespace: kubeflow}
