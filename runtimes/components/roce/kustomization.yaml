# RoCE through the shared RDMA device plugin, with a macvlan network for each pod's address.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - network.yaml
patches:
  - {path: config.yaml, target: {kind: ConfigMap, name: mpiflow-config}}
