# Serves the metrics of one namespace's runs: kubectl apply -n NAMESPACE -k runtimes/metrics
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - exporter.yaml
