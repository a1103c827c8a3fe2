# The Kubeflow platform runs steps in the user's profile, which is the jobs' namespace too.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mpiflow-default-editor
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mpiflow-user}
subjects:
  - {kind: ServiceAccount, name: default-editor}
