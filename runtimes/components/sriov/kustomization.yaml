# A virtual function for each worker, from the SR-IOV device plugin.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - network.yaml
patches:
  - {path: config.yaml, target: {kind: ConfigMap, name: mpiflow-config}}
