# InfiniBand through the shared RDMA device plugin. Verbs need no second network.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - {path: config.yaml, target: {kind: ConfigMap, name: mpiflow-config}}
