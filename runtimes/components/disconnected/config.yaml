apiVersion: v1
kind: ConfigMap
metadata:
  name: mpiflow-config
data:
  # Fill the mirror with `mpiflow mirror`. Add ca_bundle for a private CA, and pull_secrets for your registry.
  mirrors: |
    offline: true
    mirrors:
      - {prefix: "hf://", to: ["s3://mirror/hf"]}
  # Keep tasks.yaml the same.
  egress: |
    - to:
        - namespaceSelector: {}
        - ipBlock: {cidr: 10.0.0.0/8}
        - ipBlock: {cidr: 172.16.0.0/12}
        - ipBlock: {cidr: 192.168.0.0/16}
