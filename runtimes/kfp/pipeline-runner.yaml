# KFP's own Role does not cover TrainJobs. This gives its service account the role from runtimes/cluster/roles.yaml, in one
# namespace. The account is `default-editor` in a Kubeflow profile, and `pipeline-runner-dspa` on OpenShift AI.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mpiflow-pipeline-runner
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mpiflow-user}
subjects:
  - {kind: ServiceAccount, name: pipeline-runner}
