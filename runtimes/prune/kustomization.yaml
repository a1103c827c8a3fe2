# Each night, deletes runs that ended 14 days ago: kubectl apply -n NAMESPACE -k runtimes/prune
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - prune.yaml
