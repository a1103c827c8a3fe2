# Standalone KFP runs its steps where it is installed: in the jobs' own namespace, or by default in kubeflow.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mpiflow-pipeline-runner
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mpiflow-user}
subjects:
  - {kind: ServiceAccount, name: pipeline-runner}
  - {kind: ServiceAccount, name: pipeline-runner, namespace: kubeflow}
