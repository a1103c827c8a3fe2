# No origin is contacted, and mpiflow's pods may reach only the cluster and private addresses.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - {path: config.yaml, target: {kind: ConfigMap, name: mpiflow-config}}
  - {path: tasks.yaml, target: {kind: NetworkPolicy, name: mpiflow-tasks}}
