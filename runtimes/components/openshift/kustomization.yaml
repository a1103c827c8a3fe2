# OpenShift assigns each namespace's UIDs, and refuses a pod that names another.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ClusterTrainingRuntime, name: mpiflow-.*}
    patch: |
      - {op: remove, path: /spec/template/spec/replicatedJobs/0/template/spec/template/spec/securityContext/runAsUser}
      - {op: remove, path: /spec/template/spec/replicatedJobs/0/template/spec/template/spec/securityContext/fsGroup}
      - {op: remove, path: /spec/template/spec/replicatedJobs/1/template/spec/template/spec/securityContext/runAsUser}
      - {op: remove, path: /spec/template/spec/replicatedJobs/1/template/spec/template/spec/securityContext/fsGroup}
