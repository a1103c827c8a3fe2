# What an admin applies once for the cluster: kubectl apply -k runtimes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - cluster
