# For each namespace in which pipelines run: kubectl apply -n NAMESPACE -k runtimes/kfp
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - pipeline-runner.yaml
