# One namespace with everything. Copy it for each team: kubectl apply -n NAMESPACE -k runtimes/examples/team
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../site
components:
  - ../../components/roce
  - ../../components/disconnected
images:
  - {name: mpiflow-initializer, newName: registry.example/mpiflow-initializer}
patches:
  - target: {kind: RoleBinding, name: mpiflow-users}
    patch: |
      - {op: replace, path: /subjects/0/name, value: vision-team}
  - target: {kind: RoleBinding, name: mpiflow-viewers}
    patch: |
      - {op: replace, path: /subjects/0/name, value: vision-guests}
