# A first Kueue set-up. Edit the quotas, then: kubectl apply -n NAMESPACE -k runtimes/queues
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - queues.yaml
