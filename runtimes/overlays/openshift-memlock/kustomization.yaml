# Removes the locked-memory limit, as RDMA needs. Applying it REBOOTS every node of the pool, one by one.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - memlock.yaml
