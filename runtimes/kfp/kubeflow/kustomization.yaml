# For each namespace in which pipelines start jobs: kubectl apply -n NAMESPACE -k runtimes/kfp/kubeflow
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - binding.yaml
