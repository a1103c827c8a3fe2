apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mpiflow-tasks
spec:
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - namespaceSelector: {}
        - ipBlock: {cidr: 10.0.0.0/8}
        - ipBlock: {cidr: 172.16.0.0/12}
        - ipBlock: {cidr: 192.168.0.0/16}
