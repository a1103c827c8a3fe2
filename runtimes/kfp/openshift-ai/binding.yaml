# OpenShift AI runs steps in the project, as pipeline-runner-NAME. Its dashboard names the pipeline server dspa.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mpiflow-pipeline-runner-dspa
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mpiflow-user}
subjects:
  - {kind: ServiceAccount, name: pipeline-runner-dspa}
