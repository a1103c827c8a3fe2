# What each team's namespace needs: kubectl apply -n NAMESPACE -k runtimes/namespace
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - client.yaml
  - tasks.yaml
