# KFP's own Roles do not cover TrainJobs. Each folder here gives one platform's service account the role mpiflow-user.
# This is the same as standalone/.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - standalone
