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
  # The controller prunes once a day, as `mpiflow prune --older-than 14d` does. Without this key it never prunes.
  - target: {kind: ConfigMap, name: mpiflow-config}
    patch: |
      - {op: add, path: /data/prune_after, value: 14d}
  - target: {kind: RoleBinding, name: mpiflow-users}
    patch: |
      - {op: replace, path: /subjects/0/name, value: vision-team}
  - target: {kind: RoleBinding, name: mpiflow-viewers}
    patch: |
      - {op: replace, path: /subjects/0/name, value: vision-guests}
