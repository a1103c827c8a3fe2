# Limits the controller and its rights to some namespaces. Name each of them here, and in bindings.yaml.
# Where it has served the whole cluster before: kubectl delete clusterrolebinding mpiflow-controller mpiflow-migration
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - bindings.yaml
patches:
  - target: {kind: Deployment, name: mpiflow-controller}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --namespace=ml}
  - target: {kind: ClusterRoleBinding, name: mpiflow-(controller|migration)}
    patch: |
      $patch: delete
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRoleBinding
      metadata: {name: each}
