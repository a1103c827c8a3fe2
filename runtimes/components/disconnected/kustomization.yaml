# No origin is contacted, and mpiflow's pods may reach only the cluster and private addresses.
# These rules add to the namespace's own: where that denies egress, narrow them to your stores.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - {path: config.yaml, target: {kind: ConfigMap, name: mpiflow-config}}
  - {path: tasks.yaml, target: {kind: NetworkPolicy, name: mpiflow-tasks}}
